//! Errors in reading or writing a policy or a configuration file.

use std::io;
use std::path::{Path, PathBuf};

use crate::plain::{Plain, shorten};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },

    #[error("{}{}: {}", path.display(), line_suffix(*line), Plain(shorten(message)))]
    Invalid {
        path: PathBuf,
        line: Option<usize>,
        message: String,
    },
}

impl Error {
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.into(),
            cause,
        }
    }

    pub fn invalid(path: &Path, message: impl Into<String>) -> Self {
        Self::Invalid {
            path: path.into(),
            line: None,
            message: message.into(),
        }
    }
}

fn line_suffix(line: Option<usize>) -> String {
    line.map(|line| format!(":{line}")).unwrap_or_default()
}
