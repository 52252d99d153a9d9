//! Escapes untrusted text for display.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// How many bytes [`shorten`] keeps at each end.
const KEPT_BYTES: usize = 2048;

/// Leaves out the middle of a very long message, such as one that quotes a huge value.
pub(crate) fn shorten(text: &str) -> Cow<'_, str> {
    if text.len() <= 2 * KEPT_BYTES {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(KEPT_BYTES)];
    let end = &text[text.ceil_char_boundary(text.len() - KEPT_BYTES)..];
    format!("{start} [...] {end}").into()
}

/// Displays text from a cluster or a file with control and bidirectional characters escaped, so
/// that it cannot send commands to a terminal or forge a log line.
pub struct Plain<T>(pub T);

impl<T: fmt::Display> fmt::Display for Plain<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for c in self.0.to_string().chars() {
            let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders {
                write!(shown, "{}", c.escape_default())?;
            } else {
                shown.push(c);
            }
        }
        f.pad(&shown)
    }
}
