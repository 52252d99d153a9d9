//! Liqo, from manifests to real packets.

mod gateway;
mod modes;
