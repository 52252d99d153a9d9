//! Finds the requests in a TCP stream.
