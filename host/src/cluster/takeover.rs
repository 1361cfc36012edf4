//! What the cluster shows of the controller manager that it has now. Only reads.
