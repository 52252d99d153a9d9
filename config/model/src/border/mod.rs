//! The rules of the border's owner. `docs/border.md` describes them.
//!
//! A [`BorderFile`] becomes a stage of an export, whose rules still name Services and expiry times.
//! [`crate::Policy::resolved`] applies those each time that the policy is compiled, so they stay
//! right without the exporter, and during a rollback.

mod file;
mod lower;
mod resolve;
mod services;

pub use file::BorderFile;
