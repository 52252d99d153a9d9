//! Lowers Kubernetes objects to the neutral policy.
