//! Logging for things that are tried again and again.

/// A failure that may repeat. It is logged when it starts or changes, not each time.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Trouble {
    pub fn report(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            log::warn!("{message}");
            self.0 = Some(message);
        }
    }

    /// Returns whether there was any.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}

/// As much of a peer's text as a log line should carry.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(400).collect()
}
