//! Packet scenarios and live tests.

pub mod live;
