//! This box's role in an active and standby pair. See `docs/failover.md`.
//!
//! `picket sync` talks to keepalived and to the other box, and reports the role in a [`Heartbeat`].

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use picket_control::Heartbeat;
use picket_control::reports::{PairStatus, Role};
use picket_engine::Time;

use crate::clock::Clock;
use crate::config::Mode;
use crate::lock::lock;

/// After this long without a heartbeat, `picket sync` is taken to have stopped.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long `picket pair switch` keeps this box out of the election.
const HANDOVER_TIME: Duration = Duration::from_secs(10);

pub struct Pair {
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
    heartbeat: Option<Heartbeat>,
    handover_began: Option<Instant>,
    /// How many copies have begun. Only the latest may set `copy`.
    copies: u64,
    copy: Replica,
    /// When the two boxes were last known to have the same flows.
    shared: Option<Instant>,
}

impl State {
    fn recent_heartbeat(&self) -> Option<Heartbeat> {
        self.heartbeat
            .filter(|heartbeat| heartbeat.sent.elapsed() < HEARTBEAT_TIMEOUT)
    }
}

/// The state of this box's copy of the active box's flows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Replica {
    #[default]
    Behind,
    InStep,
    /// Some flows did not fit in the table.
    NoRoom,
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

    /// Takes the role that `heartbeat` gives, unless a later one has already arrived.
    pub fn apply_heartbeat(&self, heartbeat: Heartbeat) {
        let mut state = lock(&self.state);
        if state
            .heartbeat
            .is_some_and(|last| last.sent > heartbeat.sent)
        {
            return;
        }
        let until = match heartbeat.permit.filter(|_| heartbeat.elected) {
            _ if heartbeat.elected && !self.is_wire => u64::MAX,
            // The instant is read first, so any delay here shortens the permit.
            Some(permit) => {
                self.clock
                    .at(Instant::now() + permit.remaining().min(Heartbeat::MAX_PERMIT))
                    .0
            }
            None => 0,
        };
        let was_active = self.is_active();
        self.active_until.store(until, Relaxed);
        if self.is_active() != was_active {
            log::info!("this box is now {}", self.role());
        }
        state.handover_began = state.handover_began.filter(|_| heartbeat.elected);
        if heartbeat.standby_ready {
            state.shared = Some(Instant::now());
        }
        state.heartbeat = Some(heartbeat);
    }

    /// Asks keepalived, by way of `picket sync`, to make the other box the active one.
    pub fn hand_over(&self, force: bool) -> Result<(), String> {
        let mut state = lock(&self.state);
        let Some(heartbeat) = state
            .recent_heartbeat()
            .filter(|heartbeat| heartbeat.elected)
        else {
            return Err("this box is not the active one: run this on the other".into());
        };
        if !heartbeat.standby_ready && !force {
            return Err(
                "the other box is not ready, so connections would break: see its \
                        `picket status`, or add --force"
                    .into(),
            );
        }
        state.handover_began = Some(Instant::now());
        Ok(())
    }

    /// Starts a new copy of the other box's flows. Returns the copy's number, and when the two
    /// boxes last had the same flows.
    pub fn begin_copy(&self) -> (u64, Option<Instant>) {
        let mut state = lock(&self.state);
        (state.copies, state.copy) = (state.copies + 1, Replica::Behind);
        (state.copies, state.shared)
    }

    /// Records the state of copy `number`, unless a later copy has begun.
    pub fn report_copy(&self, number: u64, copy: Replica) {
        let mut state = lock(&self.state);
        if state.copies == number {
            state.copy = copy;
            if copy == Replica::InStep {
                state.shared = Some(Instant::now());
            }
        }
    }

    fn role(&self) -> Role {
        match self.is_active() {
            true => Role::Active,
            false => Role::Standby,
        }
    }

    /// `health` says whether the daemon is able to forward, whatever its role.
    pub fn status(&self, health: Result<(), String>, linked: bool) -> PairStatus {
        let state = lock(&self.state);
        let heartbeat = state.recent_heartbeat();
        let is_handing_over = state
            .handover_began
            .is_some_and(|at| at.elapsed() < HANDOVER_TIME);
        let unfit = match health {
            Err(why) => Some(why),
            Ok(()) if is_handing_over => Some("it is handing over to the other box".into()),
            Ok(()) if self.is_wire && heartbeat.is_none() => Some(SYNC_IS_SILENT.into()),
            Ok(()) => None,
        };
        PairStatus {
            role: self.role(),
            wire: self.is_wire,
            elected: heartbeat.is_some_and(|heartbeat| heartbeat.elected),
            in_step: state.copy == Replica::InStep,
            linked,
            standby_ready: heartbeat.is_some_and(|heartbeat| heartbeat.standby_ready),
            unfit,
        }
    }

    /// An active box is ready. A standby is when it has every flow.
    pub fn readiness(&self) -> Result<(), String> {
        let state = lock(&self.state);
        let heartbeat = state.recent_heartbeat();
        let why = match (heartbeat, state.copy) {
            _ if self.is_active() => return Ok(()),
            (None, _) => SYNC_IS_SILENT,
            (Some(Heartbeat { elected: true, .. }), _) => {
                "keepalived elected this box, but neither the lease nor the other box allows it \
                 to forward"
            }
            (_, Replica::InStep) => return Ok(()),
            (_, Replica::Behind) => "it has no current copy of the active box's flows",
            (_, Replica::NoRoom) => {
                "some of the active box's flows found no room: raise `max` under [flows]"
            }
        };
        Err(why.into())
    }
}

const SYNC_IS_SILENT: &str = "`picket sync` is not running, or cannot reach the control socket";
