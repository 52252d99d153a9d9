//! The `picket` binary, run as a user would run it.

mod explain;
mod support;
mod test;
