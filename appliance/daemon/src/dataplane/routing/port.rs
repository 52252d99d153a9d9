//! A port in routed mode.

use std::sync::Arc;

use picket_policy::Side;
use picket_xdp::OwnAddresses;

/// The properties of a port that do not change during a session.
pub struct RoutedPort {
    pub interface: u32,
    pub side: Side,
    pub own: Arc<OwnAddresses>,
}
