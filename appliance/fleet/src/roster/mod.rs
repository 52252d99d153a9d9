//! Each box's report on its own health, and the list of all boxes.

mod listing;
mod report;
mod reporter;

pub use self::listing::Roster;
pub use self::reporter::Reporter;
