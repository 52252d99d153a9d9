//! The flows that one worker owns, and the decisions on their packets.

mod decide;
mod inspect;
mod limits;
mod open;
mod records;
mod reevaluate;
mod state;
mod sweep;

pub use state::{Context, Due, Tracker};
