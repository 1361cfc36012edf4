//! Draining a node, and waiting for it.
