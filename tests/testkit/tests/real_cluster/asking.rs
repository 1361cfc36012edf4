//! Questions to the running controller, with a kubeconfig alone.
