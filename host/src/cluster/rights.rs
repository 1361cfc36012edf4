//! The rights that the controller uses in Kubernetes, and which of them an account lacks.
