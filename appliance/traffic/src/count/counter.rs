//! One worker's counter.
//!
//! A connection is counted when it opens or is denied. Its bytes are already summed in its flow, so
//! its later packets cost nothing here: a pass over the table, and the flow's removal, count what
//! has been added since the last time. What finds no room stays in the flow for the next pass. Only
//! a denial, or a flow that leaves the table, can be missed, and those are counted as missed.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use picket_control::reports::EventKind;
use picket_engine::{
    DropReason, FlowView, Frame, FrameResult, Packet, Time, Uptake, Verdict, Worker,
};
use picket_policy::{Side, Snapshot};
use rtrb::{Consumer, Producer, RingBuffer};

use super::tally::{Amount, Misses, Source, Subject, Tally, payer, payers};
use crate::row::is_about_requests;
use crate::shares::{CLASSES, Priority, Shares};

/// One is being filled, one is being read, and one is ready for a change of policy.
const TALLIES: usize = 3;
const TALLY_MS: u64 = 250;
/// How soon to look again for a tally, when the recorder has them all.
const RETRY_MS: u64 = 5;
const PASS_MS: u64 = 15_000;
/// One pass in this many also reports the open flows that are idle, so that they count as seen.
const IDLE_PASSES: u32 = 40;
/// How many events the record takes from one worker in [`TALLY_MS`].
const EVENTS: usize = 1024;

/// What has been counted of the flow in one slot.
#[derive(Clone, Copy)]
struct Counted {
    bytes: u64,
    first_sequence: u32,
    /// Whether the flow itself has been.
    has_flow: bool,
    /// Why it was audited when it opened.
    reason: Option<DropReason>,
}

/// The recorder's ends of one worker's rings.
pub struct TallyRings {
    pub filled: Consumer<Box<Tally>>,
    pub emptied: Producer<Box<Tally>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Counts the flows that have carried something since the last pass.
    Busy,
    Open,
    /// As `Open`, and counts how many are open.
    Requested,
}

pub struct Counter {
    /// `None` while the recorder has every tally.
    tally: Option<Box<Tally>>,
    counted: Box<[Counted]>,
    misses: Misses,
    now: Time,
    /// When to send the tally.
    due: Time,
    generation: u32,
    /// The number of the recorder's latest request for a pass, and the latest that was seen here.
    requested: Arc<AtomicU64>,
    request: u64,
    /// The pass in progress, and its next slot.
    pass: Option<(Pass, u32)>,
    passes: u32,
    pass_due: Time,
    events: Shares,
    events_due: Time,
    sides: usize,
    filled: Producer<Box<Tally>>,
    emptied: Consumer<Box<Tally>>,
}

impl Counter {
    pub(crate) fn new(slots: usize, sides: usize, requested: Arc<AtomicU64>) -> (Self, TallyRings) {
        let (filled, mut emptied) = (RingBuffer::new(TALLIES), RingBuffer::new(TALLIES));
        while emptied.0.slots() > 0 {
            let _ = emptied.0.push(Box::new(Tally::new(sides)));
        }
        let vacant = Counted {
            bytes: 0,
            first_sequence: 0,
            has_flow: true,
            reason: None,
        };
        let counter = Self {
            tally: None,
            counted: vec![vacant; slots].into(),
            misses: Misses::default(),
            now: Time::default(),
            due: Time::default(),
            generation: 0,
            request: 0,
            requested,
            pass: None,
            passes: 0,
            pass_due: Time::default(),
            events: Shares::new(EVENTS, sides),
            events_due: Time::default(),
            sides,
            filled: filled.0,
            emptied: emptied.1,
        };
        let rings = TallyRings {
            filled: filled.1,
            emptied: emptied.0,
        };
        (counter, rings)
    }

    /// Call it before the engine judges anything under `snapshot`.
    #[inline]
    pub fn begin_round(&mut self, snapshot: &Arc<Snapshot>, is_auditing: bool, now: Time) {
        self.now = now;
        let request = self.requested.load(Relaxed);
        let is_outdated = snapshot.generation() != self.generation || request != self.request;
        if is_outdated || now >= self.due {
            self.change_tally(snapshot, is_auditing, request, is_outdated);
        }
    }

    #[cold]
    fn change_tally(
        &mut self,
        snapshot: &Arc<Snapshot>,
        is_auditing: bool,
        request: u64,
        is_outdated: bool,
    ) {
        let has_news = self.misses != Misses::default()
            || self.tally.as_ref().is_some_and(|tally| !tally.is_empty());
        let is_waiting = has_news && !is_outdated && self.emptied.is_empty();
        if is_outdated || has_news && !is_waiting {
            self.send_tally();
        }
        if self.tally.is_none() {
            self.tally = self.emptied.pop().ok();
            (self.tally.iter_mut()).for_each(|tally| tally.begin(snapshot, is_auditing, request));
        }
        let pause = match is_waiting || self.tally.is_none() {
            true => RETRY_MS,
            false => TALLY_MS,
        };
        (self.due, self.generation) = (Time(self.now.0 + pause), snapshot.generation());

        if mem::replace(&mut self.request, request) != request {
            (self.pass, self.misses.waiting) = (Some((Pass::Requested, 0)), 0);
        } else if self.pass.is_none() && self.now >= self.pass_due {
            // The first pass waits, since the flows that a start restores have been counted.
            let has_idle = self.passes % IDLE_PASSES == 1;
            let pass = if has_idle { Pass::Open } else { Pass::Busy };
            self.pass = (self.passes > 0).then_some((pass, 0));
            (self.passes, self.pass_due) = (self.passes + 1, Time(self.now.0 + PASS_MS));
        }
        if self.now >= self.events_due {
            self.events.release_all();
            self.events.divide_among(payers(self.sides, snapshot));
            self.events_due = Time(self.now.0 + TALLY_MS);
        }
    }

    fn send_tally(&mut self) {
        if let Some(mut tally) = self.tally.take() {
            (tally.sent, tally.misses) = ((self.now.0 / 1000) as u32, mem::take(&mut self.misses));
            // The ring has room for every tally.
            let _ = self.filled.push(tally);
        }
    }

    /// Takes a step of the pass over the table, if one is in progress. True if another can follow.
    #[inline]
    pub fn poll<F: Frame>(&mut self, engine: &Worker<F>) -> bool {
        self.pass.is_some() && self.step(engine)
    }

    #[inline(never)]
    fn step<F: Frame>(&mut self, engine: &Worker<F>) -> bool {
        let (Some((pass, from)), true) = (self.pass, self.tally.is_some()) else {
            return false;
        };
        let mut is_full = false;
        let next = engine.visit_flows(from, |flow| {
            // A flood of unanswered flows must not keep the pass from the others.
            let left = self.count(flow, Source::Visited, pass);
            is_full = left.is_some_and(|amount| amount.uptake > Uptake::Unanswered);
            if pass == Pass::Requested && !is_full {
                self.misses.waiting += left.map_or(0, |amount| u64::from(amount.flows));
            }
            !is_full
        });
        self.pass = next.map(|slot| (pass, slot));
        if pass == Pass::Requested && (is_full || next.is_none()) {
            (self.tally.iter_mut()).for_each(|tally| tally.ends_pass = next.is_none());
            self.due = self.now;
            return !self.emptied.is_empty();
        }
        next.is_some() && !is_full
    }

    /// Counts what the flows have carried since the last pass, without waiting for the recorder.
    pub fn close<F: Frame>(mut self, engine: &Worker<F>) {
        let mut next = Some(0);
        while let Some(from) = next {
            next = engine.visit_flows(from, |flow| {
                self.flow_removed(flow);
                true
            });
        }
        self.send_tally();
    }

    #[inline(always)]
    fn add(&mut self, subject: Subject, amount: Amount) -> bool {
        (self.tally.as_mut()).is_some_and(|tally| tally.add(subject, amount))
    }

    #[inline(never)]
    pub fn flow_opened(&mut self, flow: FlowView<'_>, result: FrameResult) {
        let reason = match result.verdict {
            Verdict::Forward(_) => None,
            Verdict::Audit(reason) | Verdict::Drop(reason) => Some(reason),
        };
        let amount = Amount {
            flows: 1,
            bytes: flow.bytes(),
            last_seen: flow.last_seen(),
            ..Amount::default()
        };
        let subject = Subject::judged(Source::Opened, flow.ends(), reason, result.rule);
        let has_flow = !flow.has_guessed_roles() && self.add(subject, amount);
        if let Some(counted) = self.counted.get_mut(flow.slot()) {
            *counted = Counted {
                bytes: if has_flow { amount.bytes } else { 0 },
                first_sequence: flow.sequence(),
                has_flow,
                reason,
            };
        }
    }

    /// Whichever process had the flow before has counted it.
    #[inline]
    pub fn flow_imported(&mut self, flow: FlowView<'_>) {
        if let Some(counted) = self.counted.get_mut(flow.slot()) {
            *counted = Counted {
                bytes: flow.bytes(),
                first_sequence: 0,
                has_flow: true,
                reason: None,
            };
        }
    }

    #[inline(never)]
    pub fn flow_removed(&mut self, flow: FlowView<'_>) {
        if let Some(left) = self.count(flow, Source::Removed, Pass::Busy) {
            self.misses.crossed.add(left);
        }
    }

    /// Counts what is new of `flow`. Returns it if there is no room.
    #[inline(always)]
    fn count(&mut self, flow: FlowView<'_>, source: Source, pass: Pass) -> Option<Amount> {
        let counted = *self.counted.get(flow.slot())?;
        let bytes = flow.bytes().wrapping_sub(counted.bytes);
        let is_open = pass != Pass::Busy && flow.is_open();
        if bytes == 0 && !is_open {
            return None;
        }
        let amount = Amount {
            flows: (!counted.has_flow).into(),
            open: (is_open && pass == Pass::Requested).into(),
            bytes,
            last_seen: if is_open { u32::MAX } else { flow.last_seen() },
            uptake: flow.uptake(counted.first_sequence),
        };
        let subject = Subject::tracked(source, flow.ends(), counted.reason, flow.tokens());
        if !self.add(subject, amount) {
            return Some(amount);
        }
        let counted = &mut self.counted[flow.slot()];
        (counted.bytes, counted.has_flow) = (flow.bytes(), true);
        None
    }

    /// Counts a frame's verdict, if it is a denial that no flow accounts for.
    #[inline(always)]
    pub fn frame_judged(&mut self, packet: &Packet, result: FrameResult) {
        if is_denial(result.verdict, packet) {
            self.denied(packet, result);
        }
    }

    /// Counts one denial of a connection or a request. It may be only audited.
    #[inline(never)]
    pub fn denied(&mut self, packet: &Packet, result: FrameResult) {
        let (source, reason) = match result.verdict {
            Verdict::Drop(reason) => (Source::Denied, reason),
            Verdict::Audit(reason) => (Source::Opened, reason),
            Verdict::Forward(_) => return,
        };
        let amount = Amount {
            flows: 1,
            last_seen: u32::MAX,
            ..Amount::default()
        };
        let subject = |ends| Subject::judged(source, ends, Some(reason), result.rule);
        if let Some(ends) = packet.ends()
            && !self.add(subject(ends), amount)
        {
            self.misses.denied += 1;
        }
    }

    /// Whether the record has room for an event from `source`. If not, the event counts as lost.
    #[inline(always)]
    pub fn wants_event(
        &mut self,
        kind: EventKind,
        side: Side,
        source: impl FnOnce() -> Option<IpAddr>,
        snapshot: &Snapshot,
    ) -> bool {
        let who = payer(side, source, self.sides, snapshot);
        let has_room = (self.events).take(who, kind as usize % CLASSES, 1, Priority::High);
        self.misses.events[usize::from(kind.is_denial())] += u64::from(!has_room);
        has_room
    }
}

/// Other drops are of single packets: stray, faulty, or part of a flow that was cut. An audited
/// connection is counted by its flow.
#[inline(always)]
fn is_denial(verdict: Verdict, packet: &Packet) -> bool {
    use DropReason::*;
    match verdict {
        Verdict::Forward(_) => false,
        Verdict::Drop(Blocked) => !packet.is_mid_stream(),
        Verdict::Drop(
            Policy | RuleLimit | UnknownPod | StaleCluster | Ambiguous | NoBackends | ServiceLimit
            | Spoofed | WrongSide | TableFull | Quota | InspectionFull,
        ) => true,
        Verdict::Drop(reason) => is_about_requests(reason),
        // It crosses without a flow.
        Verdict::Audit(TableFull | Quota) => true,
        Verdict::Audit(reason) => is_about_requests(reason) && packet.is_mid_stream(),
    }
}
