//! Obtains credentials, and renews them before they expire.

mod certificate;
mod enroll;
mod renewal;
mod token;
mod validity;

pub use enroll::Enrollment;
pub use renewal::keep_renewing;
