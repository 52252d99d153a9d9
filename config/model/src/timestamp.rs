//! A point in time, in whole seconds.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const ADVICE: &str = "write a date, a time and a time zone, as in 2027-01-05T00:00:00Z";

/// Seconds since the Unix epoch. Its text form is RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Reads the system clock.
    pub fn now() -> Self {
        Self(
            SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |it| it.as_secs()),
        )
    }
}

impl FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time: jiff::Timestamp = text.trim().parse().map_err(|_| ADVICE)?;
        Ok(Self(time.as_second().try_into().unwrap_or(0)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.0.try_into().ok();
        let time = time.and_then(|it| jiff::Timestamp::from_second(it).ok());
        time.unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Reads a TOML date-time, quoted or not.
impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(from)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        (text.parse()).map_err(|advice| D::Error::custom(format_args!("`{text}`: {advice}")))
    }
}
