//! Keeps both boxes of a wire-mode pair from forwarding at once, when a split brain makes
//! keepalived elect both.
//!
//! The elected box forwards for one term after each proof that the other is not forwarding. The
//! proof is a renewal of the lease in NATS, or a promise from the peer. Either is enough, so the
//! pair survives the loss of NATS or of one box. Each box uses only its own clock. A term starts
//! when the proof was requested, so a delay can only shorten it.

use std::time::Duration;

use picket_control::Monotonic;

/// How long to wait for the peer's term to end. The margin covers clocks that run at different
/// rates, and a worker's last batch.
pub fn with_margin(term: Duration) -> Duration {
    term.saturating_add(term / 10)
}

pub struct Guard {
    term: Duration,
    permit: Option<Monotonic>,
    /// When this box last promised not to forward.
    promised: Monotonic,
    /// When its promises end.
    promise_ends: Monotonic,
}

impl Guard {
    /// Assumes that an earlier process made a promise just before this one started.
    pub fn new(term: Duration, now: Monotonic) -> Self {
        Self {
            term,
            permit: None,
            promised: now,
            promise_ends: now.after(with_margin(term)),
        }
    }

    /// Until when this box may forward, if it is elected.
    pub fn permit(&self) -> Option<Monotonic> {
        self.permit
    }

    /// Promises not to forward for the peer's `term`. The daemon must already have stopped
    /// forwarding.
    pub fn promise(&mut self, now: Monotonic, term: Duration) {
        (self.permit, self.promised) = (None, now);
        self.promise_ends = self.promise_ends.max(now.after(with_margin(term)));
    }

    pub fn on_lease(&mut self, sent: Monotonic) {
        if sent >= self.promise_ends {
            self.extend(sent);
        }
    }

    /// By promising, the peer gives up any promise that it received earlier. So this also releases
    /// this box from its own promise.
    pub fn on_promise(&mut self, asked: Monotonic) {
        if asked > self.promised {
            self.extend(asked);
        }
    }

    fn extend(&mut self, from: Monotonic) {
        self.permit = self.permit.max(Some(from.after(self.term)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pair::lease::LeaseView;

    /// The terms differ, so a term also identifies the holder of the lease.
    const TERMS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(300)];

    enum Message {
        Ask(Monotonic),
        Promise(Monotonic),
        Read,
        Seen(u64, Duration),
        Write(u64, Monotonic),
        Written(u64, Monotonic),
    }

    /// Simulates random elections, restarts, and late or lost messages.
    #[test]
    fn two_wires_never_forward_at_once_and_each_gets_its_turn() {
        let mut forwarded = [0; 2];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut guards = TERMS.map(|term| Guard::new(term, Monotonic::default()));
            let mut views = TERMS.map(LeaseView::new);
            let (mut elected, mut until) = ([false; 2], [None; 2]);
            let (mut lease, mut in_flight) = ((0, Duration::ZERO), Vec::new());
            let (delay, loss) = (random.usize(1..20), random.f32() * 0.8);
            for step in 1..3000 {
                let (now, at) = (
                    Monotonic(Duration::from_millis(5) * step),
                    random.usize(..2),
                );
                match random.u32(..200) {
                    0..3 => elected[at] = random.bool(),
                    3 => {
                        (guards[at], views[at]) =
                            (Guard::new(TERMS[at], now), LeaseView::new(TERMS[at]))
                    }
                    4..25 if elected[at] => in_flight.push((1 - at, Message::Ask(now))),
                    25..60 => in_flight.push(
                        match views[at].replaceable_revision(now).filter(|_| elected[at]) {
                            Some(revision) => (at, Message::Write(revision, now)),
                            None => (at, Message::Read),
                        },
                    ),
                    _ => until[at] = guards[at].permit().filter(|_| elected[at]),
                }
                let due: Vec<_> = in_flight
                    .extract_if(.., |_| random.usize(..delay) == 0)
                    .collect();
                for (at, message) in due.into_iter().filter(|_| random.f32() >= loss) {
                    match message {
                        Message::Ask(asked) if !elected[at] => {
                            until[at] = None;
                            guards[at].promise(now, TERMS[1 - at]);
                            in_flight.push((1 - at, Message::Promise(asked)));
                        }
                        Message::Promise(asked) => guards[at].on_promise(asked),
                        Message::Read => in_flight.push((at, Message::Seen(lease.0, lease.1))),
                        Message::Seen(revision, term) if term == TERMS[at] => {
                            views[at].wrote(revision)
                        }
                        Message::Seen(revision, term) => views[at].saw(revision, term, now),
                        Message::Write(revision, sent) if revision == lease.0 => {
                            lease = (revision + 1, TERMS[at]);
                            in_flight.push((at, Message::Written(lease.0, sent)));
                        }
                        Message::Write(..) => views[at].forget(),
                        Message::Written(revision, sent) => {
                            views[at].wrote(revision);
                            guards[at].on_lease(sent);
                        }
                        Message::Ask(_) => {}
                    }
                }
                let forwards = until.map(|until| until > Some(now));
                assert_ne!(forwards, [true; 2], "seed {seed}, step {step}");
                (0..2).for_each(|at| forwarded[at] += u32::from(forwards[at]));
            }
        }
        assert!(
            forwarded.iter().all(|&steps| steps > 50_000),
            "{forwarded:?}"
        );
    }
}
