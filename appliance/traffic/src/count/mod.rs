//! The workers' part: counting by address, with no names, no lock and no allocation.

mod counter;
mod tally;

pub use self::counter::{Counter, TallyRings};
pub use self::tally::{Amount, Entry, Source, Subject, Tally};
