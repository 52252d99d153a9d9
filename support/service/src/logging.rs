//! Logging for operations that are retried.

/// Logs an error when it first occurs or changes, and not on every retry.
#[derive(Default)]
pub struct RepeatedError(Option<String>);

impl RepeatedError {
    pub fn report(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            log::warn!("{message}");
            self.0 = Some(message);
        }
    }

    /// Forgets the error, and returns whether there was one.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}

/// Shortens text from another machine for a log line.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(400).collect()
}
