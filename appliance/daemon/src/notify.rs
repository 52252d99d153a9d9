//! Telling systemd how the daemon is. Without `NOTIFY_SOCKET` all of this does nothing.

use std::time::Duration;

use picket_xdp::Sleeper;
use sd_notify::NotifyState;

use crate::shift::Shift;
use crate::worker::Crew;

fn send(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(false, states) {
        log::warn!("cannot notify the service manager: {error}");
    }
}

pub fn ready() {
    send(&[NotifyState::Ready]);
}

pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        send(&[NotifyState::Reloading, now]);
    }
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}

/// The line that `systemctl status` shows.
pub fn status(line: &str) {
    send(&[NotifyState::Status(line)]);
}

/// Feeds the watchdog, if there is one, each time that every worker has been round its loop again.
pub fn feed_watchdog(crew: &Crew<'_>, shift: &Shift) {
    let mut micros = 0;
    if !sd_notify::watchdog_enabled(false, &mut micros) {
        return;
    }
    let rounds = || -> Vec<_> {
        let posts = crew.posts.iter();
        posts.map(|post| post.status.last_round()).collect()
    };
    let (mut sleeper, mut fed) = (Sleeper::new(&shift.doorbell, []), rounds());
    while !shift.is_over() {
        sleeper.sleep(Duration::from_micros(micros / 4));
        let now = rounds();
        if now.iter().zip(&fed).all(|(now, then)| now > then) {
            send(&[NotifyState::Watchdog]);
            fed = now;
        }
    }
}
