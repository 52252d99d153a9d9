//! Limits the events that one pair of addresses adds to the record, so that a client that retries
//! all night does not push the night's other events out.

use std::net::IpAddr;

use hashbrown::HashMap;
use picket_control::reports::{Event, EventKind};
use picket_model::{Port, Timestamp};

/// A pair may have this many events of one kind and port at once, and then one in each interval.
const BURST: u64 = 200;
const INTERVAL_SECONDS: u64 = 10;
/// With more pairs than this, all start again.
const PAIRS: usize = 8192;

type Pair = (EventKind, [IpAddr; 2], Option<Port>);

/// For each pair, the second at which it will have its whole burst again.
#[derive(Default)]
pub struct Repeats(HashMap<Pair, u64>);

impl Repeats {
    pub fn admit(&mut self, event: &Event, now: Timestamp) -> bool {
        let nobody = (event.event, [IpAddr::from([0; 4]); 2], None);
        let pair = event.connection.as_ref().map_or(nobody, |it| {
            let addresses = [it.source.address, it.destination.address];
            (event.event, addresses, it.port())
        });
        if self.0.len() == PAIRS {
            self.0.clear();
        }
        let full = self.0.entry(pair).or_default();
        let has_room = *full < now.0 + BURST * INTERVAL_SECONDS;
        if has_room {
            *full = now.0.max(*full) + INTERVAL_SECONDS;
        }
        has_room
    }
}
