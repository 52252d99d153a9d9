//! The daemon's part: it names what the workers counted, and holds it until it is stored.

mod naming;
mod pending;
mod recorder;
mod repeats;
mod saver;

pub use self::recorder::{EventGaps, Health, Recorder, Settings};
pub use self::saver::Saver;

#[cfg(test)]
mod tests;
