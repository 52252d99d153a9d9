//! The ports, in the report that `picket status` prints.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use serde::{Deserialize, Serialize};

/// An interface that the configuration names.
#[derive(Debug, Serialize, Deserialize)]
pub struct PortState {
    pub interface: String,
    pub up: bool,
    /// Of its slowest NIC. It is `none` if the port has no NIC in use, and so is `socket_mode`.
    pub xdp_mode: String,
    pub socket_mode: String,
    /// Of all its NICs together.
    pub queues: usize,
    /// The interface was removed, or cannot be used as it is.
    #[serde(default)]
    pub missing: bool,
    /// For a member of an aggregate on a wire, the member that it is paired with.
    #[serde(default)]
    pub partner: Option<String>,
    #[serde(default)]
    pub vlan: Option<u16>,
    /// The NICs beneath a bond or a VLAN.
    #[serde(default)]
    pub nics: Vec<NicState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NicState {
    pub interface: String,
    pub up: bool,
    /// The port sends by it.
    pub active: bool,
}

/// One entry of `unjudged_vlans`.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnjudgedVlans {
    /// An id, or a range such as `20-29`.
    pub vlans: String,
    pub packets: u64,
}

impl Display for PortState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let link = match (self.missing, self.up) {
            (true, _) => "MISSING",
            (_, true) => "up",
            (_, false) => "DOWN",
        };
        write!(f, "port       {} {link}", Plain(&self.interface))?;
        if self.queues > 0 {
            let (xdp, socket, queues) = (&self.xdp_mode, &self.socket_mode, self.queues);
            write!(f, ", {xdp} XDP, {socket} mode, queues: {queues}")?;
        }
        (self.partner.iter()).try_for_each(|name| write!(f, ", paired with {}", Plain(name)))?;
        (self.vlan.iter()).try_for_each(|id| write!(f, ", VLAN {id}"))?;
        writeln!(f)?;
        for nic in &self.nics {
            let state = match (nic.up, nic.active) {
                (false, _) => "DOWN",
                (_, true) => "up, active",
                (_, false) => "up, inactive",
            };
            writeln!(f, "           on {} {state}", Plain(&nic.interface))?;
        }
        Ok(())
    }
}

impl Display for UnjudgedVlans {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "unjudged   {} on VLAN {}",
            self.packets,
            Plain(&self.vlans)
        )
    }
}
