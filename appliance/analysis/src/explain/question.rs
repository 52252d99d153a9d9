//! A question for `explain`, as the user typed it.

use std::net::IpAddr;

use picket_model::text::Plain;
use picket_model::{Port, Protocol};

use super::request::AskedRequest;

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
    #[error("{}", Plain(.0))]
    Request(String),
}

/// A connection, with its ends as they were typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub source: String,
    pub destination: String,
    pub port: Port,
    pub request: Option<AskedRequest>,
}

impl Question {
    /// Reads a source, a destination and a port, and then any options that describe a request.
    pub fn from_words(words: &[&str]) -> Result<Self, Error> {
        let &[source, destination, port, ref options @ ..] = words else {
            return Err(Error::Shape);
        };
        if options.first().is_some_and(|it| !it.starts_with("--")) {
            return Err(Error::Shape);
        }
        let question = Self {
            source: source.trim().into(),
            destination: destination.trim().into(),
            port: port.parse().map_err(|message| Error::Port {
                text: port.into(),
                message,
            })?,
            request: AskedRequest::from_options(options).map_err(Error::Request)?,
        };
        match question.request.is_some() && question.port.protocol != Protocol::TCP {
            true => Err(Error::Request("requests are read only from TCP".into())),
            false => Ok(question),
        }
    }
}

/// The words of a line of questions, up to any comment.
pub fn words(line: &str) -> Vec<&str> {
    let words = line.split_whitespace();
    words.take_while(|word| !word.starts_with('#')).collect()
}
