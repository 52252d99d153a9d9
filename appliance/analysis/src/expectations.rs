//! Checks files of expected verdicts, with a line `SOURCE DESTINATION PORT [REQUEST] VERDICT` for
//! each.

use std::fmt;
use std::path::Path;

use picket_model::Error;
use picket_model::text::{self, Plain};
use serde::Serialize;

use crate::explain::{self, Answer, Depth, Explainer, Outcome, Question, Reason};

/// Enough for about a million expectations.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub passed: usize,
    pub failures: Vec<Failure>,
    pub stand_ins: bool,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub file: String,
    pub line: usize,
    pub expected: Outcome,
    pub answer: Answer,
}

impl Report {
    /// Checks every line of a file. A file without expectations is an error. So is a line that
    /// cannot be answered, because a mistyped name must not count as a denial.
    pub fn add_file(&mut self, explainer: &Explainer, path: &Path) -> Result<(), Error> {
        let text = text::read(path, MAX_FILE_BYTES)?;
        let earlier = self.total();
        for (line, content) in (1..).zip(text.lines()) {
            let words = explain::words(content);
            if words.is_empty() {
                continue;
            }
            let (expected, answer) = ask(explainer, &words).map_err(|message| Error::Invalid {
                path: path.into(),
                line: Some(line),
                message,
            })?;
            self.stand_ins |= answer.stand_ins;
            if answer.decision().outcome() == expected && answer.other_family.is_none() {
                self.passed += 1;
                continue;
            }
            self.failures.push(Failure {
                file: path.display().to_string(),
                line,
                expected,
                answer,
            });
        }
        if self.total() == earlier {
            let message = format!("the file has no expected verdicts: {LINE_FORMAT}");
            return Err(Error::invalid(path, message));
        }
        Ok(())
    }

    fn total(&self) -> usize {
        self.passed + self.failures.len()
    }
}

const LINE_FORMAT: &str = "write lines such as `east/shop/web west/bank/ledger tcp/443 allow`";

fn ask(explainer: &Explainer, words: &[&str]) -> Result<(Outcome, Answer), String> {
    let Some((verdict, question)) = words.split_last().filter(|_| words.len() >= 4) else {
        return Err(format!(
            "not a source, destination, port and verdict: {LINE_FORMAT}"
        ));
    };
    let expected = verdict.parse().map_err(|e| format!("`{verdict}`: {e}"))?;
    let answer = Question::from_words(question)
        .and_then(|question| explainer.answer(&question, Depth::Stages))
        .map_err(|error| error.to_string())?;
    if answer.reason == Reason::Ambiguous {
        return Err("an address is ambiguous: write CLUSTER/ADDRESS or the pod's name".into());
    }
    Ok((expected, answer))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for failure in &self.failures {
            let (file, line) = (Plain(&failure.file), failure.line);
            writeln!(f, "{file}:{line}: expected {}", failure.expected)?;
            writeln!(f, "  {}", failure.answer.summary())?;
        }
        writeln!(f, "{} passed, {} failed", self.passed, self.failures.len())
    }
}
