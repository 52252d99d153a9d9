//! What the checks found, as text and as JSON.

use std::fmt::{self, Display};

use picket_model::text::Plain;
use serde::Serialize;

picket_model::keywords! {
    enum Level {
        Ok = "ok",
        /// It works, but slower than it could, or could not be checked.
        Advice = "advice",
        /// picket will not start, or will lose good traffic.
        Fault = "fault",
    }
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    port: Option<String>,
    level: Level,
    message: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
}

impl Report {
    pub fn has_faults(&self) -> bool {
        self.count(Level::Fault) > 0
    }

    pub(super) fn on(&mut self, check: &'static str, port: Option<&str>) -> Entry<'_> {
        Entry {
            report: self,
            check,
            port: port.map(Into::into),
        }
    }

    fn count(&self, level: Level) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    }
}

/// A finding whose result is still to be given. Advice and faults must come with a fix: either a
/// command, or a sentence with any command in backquotes. The tests run every such command.
#[must_use]
pub struct Entry<'r> {
    report: &'r mut Report,
    check: &'static str,
    port: Option<String>,
}

impl Entry<'_> {
    pub fn ok(self, message: impl Into<String>) {
        self.add(Level::Ok, message.into(), None);
    }

    pub fn advice(self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Advice, message.into(), Some(fix.into()));
    }

    pub fn fault(self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Level::Fault, message.into(), Some(fix.into()));
    }

    /// A fault that `picket run` would end with. Such a message gives its remedy after a semicolon.
    pub fn error(self, error: impl Display) {
        let text = error.to_string();
        let (message, fix) = text
            .split_once("; ")
            .unwrap_or((&text, "remove that cause and check again"));
        self.fault(message, fix);
    }

    fn add(self, level: Level, message: String, fix: Option<String>) {
        let Self {
            report,
            check,
            port,
        } = self;
        report.findings.push(Finding {
            check,
            port,
            level,
            message,
            fix,
        });
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding {
            check,
            port,
            level,
            message,
            fix,
        } in &self.findings
        {
            let port = port
                .as_ref()
                .map(|port| format!("{} ", Plain(port)))
                .unwrap_or_default();
            writeln!(f, "{level:7}{port}{check}: {}", Plain(message))?;
            if let Some(fix) = fix {
                writeln!(f, "{:7}fix: {}", "", Plain(fix))?;
            }
        }
        writeln!(
            f,
            "\nfaults: {}, advice: {}",
            self.count(Level::Fault),
            self.count(Level::Advice)
        )
    }
}
