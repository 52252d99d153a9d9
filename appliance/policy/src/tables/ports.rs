//! Maps protocols, port numbers and port names onto one axis, and finds rules by port alone.

use picket_model::{Port, Protocol};

use super::Hit;
use super::open_cells::OpenCells;
use crate::key::{Key, Span};

/// Keys below this are numbered ports. Keys from here up are named ports.
const NAMED: u32 = 1 << 24;

pub(crate) const ANY_PORT: Span<u32> = (0, NAMED - 1);

#[inline]
pub(crate) fn numbered(port: Port) -> u32 {
    u32::from(port.protocol.0) << 16 | u32::from(port.number)
}

pub(crate) fn named(name: u32, protocol: Protocol) -> u32 {
    NAMED + (name << 8 | u32::from(protocol.0))
}

/// The first rule for each port.
#[derive(Default)]
pub(super) enum PortMap {
    #[default]
    Empty,
    /// The usual case, stored inline to save a memory access.
    One(Span<u32>, Hit),
    /// The first key of each interval, with its rule.
    Steps(Box<[(u32, Hit)]>),
}

impl PortMap {
    /// `rules` are in order of precedence.
    pub fn new(rules: &[(Span<u32>, Hit)]) -> Self {
        match *rules {
            [] => return Self::Empty,
            [(span, hit)] => return Self::One(span, hit),
            _ => {}
        }
        let bounds = rules
            .iter()
            .map(|&((first, last), _)| [Some(first), last.next()]);
        let mut steps: Vec<_> = bounds
            .flatten()
            .flatten()
            .map(|at| (at, Hit::NONE))
            .collect();
        steps.sort_unstable_by_key(|&(start, _)| start);
        steps.dedup();
        let mut open = OpenCells::new(steps.len());
        for &((first, last), hit) in rules {
            let mut at = open.first_from(steps.partition_point(|&(start, _)| start < first));
            while steps.get(at).is_some_and(|&(start, _)| start <= last) {
                steps[at].1 = hit;
                open.close(at);
                at = open.first_from(at);
            }
        }
        steps.dedup_by_key(|&mut (_, hit)| hit);
        Self::Steps(steps.into())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn find(&self, port: u32) -> Hit {
        match self {
            Self::One((first, last), hit) if (first..=last).contains(&&port) => *hit,
            Self::Empty | Self::One(..) => Hit::NONE,
            Self::Steps(steps) => {
                let after = steps.partition_point(|&(start, _)| start <= port);
                after.checked_sub(1).map_or(Hit::NONE, |at| steps[at].1)
            }
        }
    }
}
