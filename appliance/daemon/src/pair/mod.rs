//! The daemon's part in an active and standby pair. `docs/failover.md` describes the whole.
//!
//! The daemon never talks to the other box. `picket sync` does, and over the control socket it says
//! which role this box has, takes [`Batch`]es from the active one and gives them to the standby.

mod batch;
mod inflow;
mod ledger;
mod outflow;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use picket_engine::Time;

pub use self::batch::{Batch, Stage};
pub(crate) use self::inflow::Inflow;
pub(crate) use self::outflow::Outflow;
use crate::clock::Clock;
use crate::config::Mode;
use crate::control::Word;
use crate::lock;
use crate::reports::{PairStatus, Role};

/// After this long without a word, `picket sync` counts as gone.
const SILENCE: Duration = Duration::from_secs(3);
/// How long a box offers to give its role up.
const YIELD: Duration = Duration::from_secs(10);

pub(crate) struct Pair {
    is_wire: bool,
    clock: Clock,
    /// The engine's time at which this box stops being active. Workers read it.
    active_until: AtomicU64,
    state: Mutex<State>,
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub unplaced: AtomicU64,
}

#[derive(Default)]
struct State {
    word: Option<Word>,
    yielded: Option<Instant>,
    /// How many inflows have begun. Only the last one says how good the copy is.
    inflows: u64,
    copy: Replica,
    /// When the two boxes were last known to have the same flows.
    shared: Option<Instant>,
}

impl State {
    fn fresh_word(&self) -> Option<Word> {
        self.word.filter(|word| word.said.elapsed() < SILENCE)
    }
}

/// How this box's flows stand to the active one's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Replica {
    #[default]
    Behind,
    InStep,
    /// Some found no room.
    Short,
}

impl Pair {
    pub fn new(mode: Mode, clock: Clock) -> Self {
        Self {
            is_wire: mode == Mode::Wire,
            clock,
            active_until: AtomicU64::new(0),
            state: Mutex::default(),
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            unplaced: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn is_active_at(&self, now: Time) -> bool {
        now.0 < self.active_until.load(Relaxed)
    }

    pub fn is_active(&self) -> bool {
        self.is_active_at(self.clock.at(Instant::now()))
    }

    /// Takes the role that `word` gives, unless a later word has overtaken it.
    pub fn hear(&self, word: Word) {
        let mut state = lock(&self.state);
        if state.word.is_some_and(|last| last.said > word.said) {
            return;
        }
        let until = match word.permit.filter(|_| word.elected) {
            _ if word.elected && !self.is_wire => u64::MAX,
            // The instant is read first, so any delay here shortens the permit.
            Some(permit) => {
                self.clock
                    .at(Instant::now() + permit.remaining().min(Word::MAX_PERMIT))
                    .0
            }
            None => 0,
        };
        let was_active = self.is_active();
        self.active_until.store(until, Relaxed);
        if self.is_active() != was_active {
            log::info!("this box is now {}", self.role());
        }
        state.yielded = state.yielded.filter(|_| word.elected);
        if word.standby_ready {
            state.shared = Some(Instant::now());
        }
        state.word = Some(word);
    }

    /// Asks keepalived, by way of `picket sync`, to make the other box the active one.
    pub fn give_way(&self, force: bool) -> Result<(), String> {
        let mut state = lock(&self.state);
        let Some(word) = state.fresh_word().filter(|word| word.elected) else {
            return Err("this box is not the active one: run this on the other".into());
        };
        if !word.standby_ready && !force {
            return Err(
                "the other box is not ready, so connections would break: see its \
                        `picket status`, or add --force"
                    .into(),
            );
        }
        state.yielded = Some(Instant::now());
        Ok(())
    }

    fn role(&self) -> Role {
        match self.is_active() {
            true => Role::Active,
            false => Role::Standby,
        }
    }

    /// `health` is whether the daemon could forward, if it were to.
    pub fn status(&self, health: Result<(), String>, linked: bool) -> PairStatus {
        let state = lock(&self.state);
        let word = state.fresh_word();
        let is_yielding = state.yielded.is_some_and(|at| at.elapsed() < YIELD);
        let unfit = match health {
            Err(why) => Some(why),
            Ok(()) if is_yielding => Some("it is handing over to the other box".into()),
            Ok(()) if self.is_wire && word.is_none() => Some(SYNC_IS_SILENT.into()),
            Ok(()) => None,
        };
        PairStatus {
            role: self.role(),
            wire: self.is_wire,
            elected: word.is_some_and(|word| word.elected),
            in_step: state.copy == Replica::InStep,
            linked,
            standby_ready: word.is_some_and(|word| word.standby_ready),
            unfit,
        }
    }

    /// An active box is ready. A standby is when it has every flow.
    pub fn readiness(&self) -> Result<(), String> {
        let state = lock(&self.state);
        let word = state.fresh_word();
        let why = match (word, state.copy) {
            _ if self.is_active() => return Ok(()),
            (None, _) => SYNC_IS_SILENT,
            (Some(Word { elected: true, .. }), _) => {
                "keepalived elected this box, but neither the lease nor the other box allows it \
                 to forward"
            }
            (_, Replica::InStep) => return Ok(()),
            (_, Replica::Behind) => "it has no current copy of the active box's flows",
            (_, Replica::Short) => {
                "some of the active box's flows found no room: raise `max` under [flows]"
            }
        };
        Err(why.into())
    }
}

const SYNC_IS_SILENT: &str = "`picket sync` is not running, or cannot reach the control socket";
