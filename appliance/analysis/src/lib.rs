//! Answers questions about a policy without traffic.
