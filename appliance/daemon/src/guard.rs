//! `picket guard`: makes the ports fail closed, or open, before any daemon has had them.

use std::thread;
use std::time::{Duration, Instant};

use picket_xdp::Interface;

use crate::config::Mode;
use crate::{Config, Error, ports};

/// What [`guard`] did to a port.
pub enum Guarded {
    Closed,
    Open,
    /// Closed by its name, for when the interface is made.
    Missing,
    /// A daemon has it.
    InUse,
}

/// Guards each configured interface, even after one fails. It waits for at most `patience` for the
/// cards of a wire, which cannot be closed before they exist.
pub fn guard(config: &Config, patience: Duration) -> Vec<(&str, Result<Guarded, Error>)> {
    let is_open = ports::why_closed_at_start(config).is_none();
    let (interfaces, began) = (Vec::from_iter(config.interfaces()), Instant::now());
    let is_missing = |at: usize| Interface::find(interfaces[at].1).is_err();
    let (mut waiting, mut results) = (Vec::from_iter(0..interfaces.len()), Vec::new());
    while !waiting.is_empty() {
        // Members of a wire are listed next to their partners.
        let is_due = |at: &mut usize| {
            config.mode == Mode::Routed
                || began.elapsed() >= patience
                || !(is_missing(*at) || is_open && is_missing(*at ^ 1))
        };
        for at in waiting.extract_if(.., is_due) {
            let (table, name) = interfaces[at];
            let guarded = match config.mode {
                Mode::Wire => guard_wire(name, is_open.then(|| interfaces[at ^ 1].1)),
                Mode::Routed => guard_routed(config, table, name, is_open),
            };
            results.push((
                name,
                match guarded {
                    Err(picket_xdp::Error::PortInUse { .. }) => Ok(Guarded::InUse),
                    other => other.map_err(Error::from),
                },
            ));
        }
        if !waiting.is_empty() {
            thread::sleep(Duration::from_millis(20));
        }
    }
    results
}

fn guard_wire(name: &str, partner: Option<&str>) -> Result<Guarded, picket_xdp::Error> {
    let partner = partner.and_then(|name| Interface::find(name).ok());
    picket_xdp::guard_wire(Interface::find(name)?, partner.map(|it| it.index)).map(open_if)
}

fn guard_routed(
    config: &Config,
    table: usize,
    name: &str,
    is_open: bool,
) -> Result<Guarded, picket_xdp::Error> {
    let services = config.ports[table].host_services.clone();
    match Interface::find(name) {
        Err(picket_xdp::Error::NoInterface { .. }) => {
            picket_xdp::guard_missing(name, services).map(|()| Guarded::Missing)
        }
        found => {
            let bypass = is_open.then(|| ports::routed_bypass(config));
            picket_xdp::guard_routed(found?, services, bypass).map(open_if)
        }
    }
}

fn open_if(is_open: bool) -> Guarded {
    if is_open {
        Guarded::Open
    } else {
        Guarded::Closed
    }
}
