//! Matches a regular expression by following all paths through its NFA at once.
//!
//! `regex-automata` builds the NFA. Its own engines do not fit a worker: a DFA can take exponential
//! time to build, and the others need a heap cache for each pattern and cannot be stopped early.

use arrayvec::ArrayVec;
use picket_model::Regex;
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;

use super::budget::Budget;

/// Room for the largest expression, and for the states that every automaton has.
const MAX_STATES: usize = (Regex::MAX_SIZE + 16).next_multiple_of(64);

type States = ArrayVec<u16, MAX_STATES>;

pub(super) struct Automaton {
    nfa: NFA,
    /// The bytes that every match starts with, and the state after them.
    prefix: Box<[u8]>,
    start: StateID,
}

impl Automaton {
    pub fn new(regex: &Regex, ignore_case: bool) -> Self {
        let nfa = regex.automaton(ignore_case);
        let (mut prefix, mut start) = (Vec::new(), nfa.start_anchored());
        loop {
            start = match nfa.state(start) {
                State::ByteRange { trans } if trans.start == trans.end => {
                    prefix.push(trans.start);
                    trans.next
                }
                State::Look { look, next } if prefix.is_empty() && *look == Look::Start => *next,
                _ => break,
            };
        }
        let prefix = prefix.into();
        Self { nfa, prefix, start }
    }

    /// Whether it matches all of `value`.
    #[inline]
    pub fn matches(&self, value: &[u8], budget: &Budget) -> bool {
        budget.spend(self.prefix.len() / 16)
            && value.starts_with(&self.prefix)
            && self.run(value, budget)
    }

    #[inline(never)]
    fn run(&self, value: &[u8], budget: &Budget) -> bool {
        let words = self.nfa.states().len().div_ceil(64);
        let mut seen = [0_u64; MAX_STATES / 64];
        let Some(seen) = seen.get_mut(..words) else {
            return budget.spend(usize::MAX);
        };
        let (mut one, mut other) = (States::new(), States::new());
        // The states to visit at this position, and those that its byte leads to.
        let (mut here, mut next) = (&mut one, &mut other);
        here.push(self.start.as_u32() as u16);
        for at in self.prefix.len()..=value.len() {
            seen.fill(0);
            let mut is_new = |id: u16| {
                let (word, bit) = (&mut seen[usize::from(id / 64)], 1 << (id % 64));
                std::mem::replace(word, *word | bit) & bit == 0
            };
            here.retain(|id| is_new(*id));
            let (byte, mut steps) = (value.get(at).copied(), words / 8);
            while let Some(id) = here.pop() {
                steps += 1;
                let mut follow = |ids: &[StateID]| {
                    steps += ids.len() / 4;
                    let ids = ids.iter().map(|id| id.as_u32() as u16);
                    here.extend(ids.filter(|&id| is_new(id)));
                    None
                };
                let target = match &self.nfa.states()[usize::from(id)] {
                    State::ByteRange { trans } => {
                        (byte.filter(|&it| trans.matches_byte(it))).map(|_| trans.next)
                    }
                    State::Sparse(ranges) => {
                        steps += ranges.transitions.len() / 8;
                        byte.and_then(|it| ranges.matches_byte(it))
                    }
                    State::Dense(table) => byte.and_then(|it| table.matches_byte(it)),
                    State::Look { look, next } => {
                        let holds = self.nfa.look_matcher().matches(*look, value, at);
                        follow(holds.then_some(*next).as_slice())
                    }
                    State::Union { alternates } => follow(alternates),
                    State::BinaryUnion { alt1, alt2 } => follow(&[*alt1, *alt2]),
                    State::Capture { next, .. } => follow(&[*next]),
                    State::Match { .. } if byte.is_none() => return budget.spend(steps),
                    State::Match { .. } | State::Fail => None,
                };
                next.extend(target.map(|id| id.as_u32() as u16));
            }
            if !budget.spend(steps) || next.is_empty() {
                break;
            }
            std::mem::swap(&mut here, &mut next);
        }
        false
    }
}
