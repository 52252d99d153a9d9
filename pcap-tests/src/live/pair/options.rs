//! How a pair is set up.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Wire,
    Routed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timers {
    /// As in the files in `deploy`.
    Shipped,
    /// Long enough that a machine busy with other tests causes no failover.
    Slow,
}
