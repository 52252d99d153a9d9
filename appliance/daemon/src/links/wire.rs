//! Passes a lost link on to its partner, in each pair of a wire's NICs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use picket_netdev::Link;
use picket_xdp::Port;

use super::propagation::Propagation;
use crate::shared::NicStatus;

pub struct NicPair {
    propagation: Propagation,
    held: Option<usize>,
}

impl NicPair {
    /// Both NICs have just been set up.
    pub fn new() -> Self {
        Self {
            propagation: Propagation::new(Instant::now()),
            held: None,
        }
    }

    /// Each argument holds the pair's two NICs. One that was removed has no [`Link`].
    pub fn propagate(&mut self, nics: &mut [Port], status: &[NicStatus], links: &[Option<Link>]) {
        let wanted = match links {
            [Some(one), Some(other)] => {
                (self.propagation).update([one.carrier, other.carrier], Instant::now())
            }
            _ => links.iter().position(Option::is_some),
        };
        let is_up = |nic: usize| links[nic].as_ref().is_some_and(|link| link.up);
        self.held = self.held.filter(|&nic| links[nic].is_some());
        let (nic, hold) = match (self.held, wanted) {
            (Some(nic), wanted) if wanted != Some(nic) => (nic, false),
            (held, Some(nic)) if held.is_none() || is_up(nic) => (nic, true),
            _ => return,
        };
        let (name, other) = (&status[nic].name, &status[1 - nic].name);
        // A failure is tried again at the next poll.
        if let Err(error) = nics[nic].hold_down(hold) {
            return log::error!("{error}");
        }
        if hold {
            log::warn!("{other} has no link, so {name} is set down until it has");
        } else {
            log::info!("{other} has a link, so {name} is set up again");
        }
        self.held = hold.then_some(nic);
        status[nic].held_down.store(hold, Relaxed);
    }
}
