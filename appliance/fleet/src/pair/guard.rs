//! Keeps two wires from forwarding at once, when a split makes keepalived elect both.
//!
//! The elected box forwards for one term after each proof that the other does not. A renewal of the
//! lease is such a proof, and so is the other box's promise. Either is enough, so NATS alone or the
//! other box alone may fail. Times are each box's own, and a term runs from before its proof was
//! asked for, so a delay can only shorten it.

use std::time::Duration;

use picket_control::Monotonic;

/// How long to keep off another box's term. The excess covers clocks that run at different rates,
/// and a worker's last batch.
pub fn with_margin(term: Duration) -> Duration {
    term.saturating_add(term / 10)
}

pub struct Guard {
    term: Duration,
    permit: Option<Monotonic>,
    /// When this box last promised.
    promised: Monotonic,
    /// Until when its promises hold.
    bound: Monotonic,
}

impl Guard {
    /// An earlier process may have made a promise just now.
    pub fn new(term: Duration, now: Monotonic) -> Self {
        Self {
            term,
            permit: None,
            promised: now,
            bound: now.after(with_margin(term)),
        }
    }

    /// Until when this box may forward, if it is elected.
    pub fn permit(&self) -> Option<Monotonic> {
        self.permit
    }

    /// Promises not to forward for the other box's `term`. The daemon must have stopped.
    pub fn promise(&mut self, now: Monotonic, term: Duration) {
        (self.permit, self.promised) = (None, now);
        self.bound = self.bound.max(now.after(with_margin(term)));
    }

    pub fn on_lease(&mut self, sent: Monotonic) {
        if sent >= self.bound {
            self.extend(sent);
        }
    }

    /// The other box's promise voids what it was promised before, so it also releases this one.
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
    use crate::pair::lease::Claim;

    /// They differ, so they also tell who holds the lease.
    const TERMS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(300)];

    enum Message {
        Ask(Monotonic),
        Promise(Monotonic),
        Read,
        Seen(u64, Duration),
        Write(u64, Monotonic),
        Written(u64, Monotonic),
    }

    /// Elections at random, processes that start again, and messages that are late or lost.
    #[test]
    fn two_wires_never_forward_at_once_and_each_gets_its_turn() {
        let mut forwarded = [0; 2];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut guards = TERMS.map(|term| Guard::new(term, Monotonic::default()));
            let mut claims = TERMS.map(Claim::new);
            let (mut elected, mut until) = ([false; 2], [None; 2]);
            let (mut lease, mut flying) = ((0, Duration::ZERO), Vec::new());
            let (delay, loss) = (random.usize(1..20), random.f32() * 0.8);
            for step in 1..3000 {
                let (now, at) = (
                    Monotonic(Duration::from_millis(5) * step),
                    random.usize(..2),
                );
                match random.u32(..200) {
                    0..3 => elected[at] = random.bool(),
                    3 => {
                        (guards[at], claims[at]) =
                            (Guard::new(TERMS[at], now), Claim::new(TERMS[at]))
                    }
                    4..25 if elected[at] => flying.push((1 - at, Message::Ask(now))),
                    25..60 => {
                        flying.push(match claims[at].to_replace(now).filter(|_| elected[at]) {
                            Some(revision) => (at, Message::Write(revision, now)),
                            None => (at, Message::Read),
                        })
                    }
                    _ => until[at] = guards[at].permit().filter(|_| elected[at]),
                }
                let due: Vec<_> = flying
                    .extract_if(.., |_| random.usize(..delay) == 0)
                    .collect();
                for (at, message) in due.into_iter().filter(|_| random.f32() >= loss) {
                    match message {
                        Message::Ask(asked) if !elected[at] => {
                            until[at] = None;
                            guards[at].promise(now, TERMS[1 - at]);
                            flying.push((1 - at, Message::Promise(asked)));
                        }
                        Message::Promise(asked) => guards[at].on_promise(asked),
                        Message::Read => flying.push((at, Message::Seen(lease.0, lease.1))),
                        Message::Seen(revision, term) if term == TERMS[at] => {
                            claims[at].wrote(revision)
                        }
                        Message::Seen(revision, term) => claims[at].saw(revision, term, now),
                        Message::Write(revision, sent) if revision == lease.0 => {
                            lease = (revision + 1, TERMS[at]);
                            flying.push((at, Message::Written(lease.0, sent)));
                        }
                        Message::Write(..) => claims[at].forget(),
                        Message::Written(revision, sent) => {
                            claims[at].wrote(revision);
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
