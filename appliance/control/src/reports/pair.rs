//! A box's role and state in an active and standby pair.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use serde::{Deserialize, Serialize};

picket_model::keywords! {
    pub enum Role {
        Active = "active",
        Standby = "standby",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairStatus {
    pub role: Role,
    /// The box is in wire mode, and so forwards only while it is active. In routed mode it forwards
    /// whatever is sent to it.
    pub wire: bool,
    /// This box has the VRRP address.
    pub elected: bool,
    /// This box has a current copy of all the active box's flows.
    pub in_step: bool,
    /// Every port has a link.
    pub linked: bool,
    /// The other box is in step, has its links, and can forward.
    pub standby_ready: bool,
    /// Why keepalived must not elect this box.
    pub unfit: Option<String>,
}

impl Display for PairStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = match self.role {
            Role::Active if self.standby_ready => "with a standby that is ready",
            Role::Active => "with NO standby that is ready",
            Role::Standby if self.in_step => "with every flow of the active box",
            Role::Standby => "WITHOUT the flows of the active box",
        };
        writeln!(f, "role       {}, {state}", self.role)?;
        match &self.unfit {
            Some(why) => writeln!(f, "           not to be elected: {}", Plain(why)),
            None => Ok(()),
        }
    }
}
