//! systemd's watchdog.

use picket_xdp::Sleeper;

use crate::dataplane::Workers;
use crate::notify;
use crate::shared::StopSignal;

/// Feeds the watchdog, if there is one, whenever every worker has begun another round. A worker
/// that hangs therefore gets the daemon restarted.
pub fn feed(workers: &Workers<'_>, stop: &StopSignal) {
    let Some(timeout) = notify::watchdog_timeout() else {
        return;
    };
    let rounds = || -> Vec<_> {
        let handles = workers.handles.iter();
        handles.map(|handle| handle.status.last_round()).collect()
    };
    let (mut sleeper, mut fed) = (Sleeper::new(&stop.doorbell, []), rounds());
    while !stop.is_set() {
        sleeper.sleep(timeout / 4);
        let now = rounds();
        if now.iter().zip(&fed).all(|(now, then)| now > then) {
            notify::watchdog();
            fed = now;
        }
    }
}
