//! Packet scenarios and live tests.
