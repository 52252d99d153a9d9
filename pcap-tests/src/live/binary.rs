//! Finds the `picket` binary, once for all tests.

use std::path::Path;
use std::sync::OnceLock;

/// The binary under test.
pub fn picket() -> &'static Path {
    static BUILT: OnceLock<Box<Path>> = OnceLock::new();
    BUILT.get_or_init(|| picket_lab::built_picket().expect("picket builds").into())
}
