//! The `picket` binary, run as a user would run it.

mod border;
mod check;
mod diff;
mod explain;
mod export;
mod fleet;
mod large;
mod matrix;
mod replay;
mod requests;
mod support;
mod test;
