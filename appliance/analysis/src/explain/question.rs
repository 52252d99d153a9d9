//! A question for `explain`, as the user typed it.

use std::net::IpAddr;

use picket_model::Port;
use picket_model::text::Plain;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write SOURCE DESTINATION PORT, such as `east/shop/web 10.2.0.20 tcp/443`")]
    Shape,
    #[error("`{}`: {}", Plain(text), Plain(message))]
    Name { text: String, message: String },
    #[error("`{}`: {message}", Plain(text))]
    Port { text: String, message: String },
    #[error("{0} and {1} are of different address families")]
    MixedFamilies(IpAddr, IpAddr),
}

/// A connection, with its ends as they were typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub source: String,
    pub destination: String,
    pub port: Port,
}

impl Question {
    /// Reads a source, a destination and a port.
    pub fn from_words(words: &[&str]) -> Result<Self, Error> {
        let &[source, destination, port] = words else {
            return Err(Error::Shape);
        };
        Ok(Self {
            source: source.trim().into(),
            destination: destination.trim().into(),
            port: port.parse().map_err(|message| Error::Port {
                text: port.into(),
                message,
            })?,
        })
    }
}

/// The words of a line of questions, up to any comment.
pub fn words(line: &str) -> Vec<&str> {
    let words = line.split_whitespace();
    words.take_while(|word| !word.starts_with('#')).collect()
}
