//! The part of `clusters.toml` that says how live clusters are reached. These are plain settings:
//! nothing here opens a file or a connection.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use picket_model::{Nats, lenient};
use serde::Deserialize;

/// The method by which a live cluster is reached.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    Kubeconfig(&'a Path),
    Token { server: &'a str, file: &'a Path },
    Proxy(&'a str),
    Bus(&'a Nats),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "lenient::parsed")]
    pub listen: SocketAddr,
}

/// The exporter's OpenID Connect issuer.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// The URL at which the proxies reach it.
    pub url: String,
    #[serde(deserialize_with = "lenient::parsed")]
    pub listen: SocketAddr,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    #[serde(default = "a_day", deserialize_with = "lenient::parsed")]
    pub rotate_seconds: NonZeroU32,
}

/// For how long a live cluster's last known state still identifies its pods. `None` is "never".
#[derive(Clone, Copy, Debug)]
pub struct MaxStale(pub Option<Duration>);

impl Default for MaxStale {
    fn default() -> Self {
        Self(Some(Duration::from_secs(3600)))
    }
}

impl FromStr for MaxStale {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        match humantime::parse_duration(text) {
            Ok(limit) if limit.as_secs() >= 5 => Ok(Self(Some(limit))),
            Ok(_) => Err("use at least 5s, or a healthy cluster would expire between two checks"),
            Err(_) => Err("write a duration such as \"1h\" or \"30m\", or \"never\""),
        }
    }
}

fn a_day() -> NonZeroU32 {
    const { NonZeroU32::new(86_400).unwrap() }
}

pub(super) type Check = Result<(), String>;

pub(super) fn require(holds: bool, otherwise: &str) -> Check {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

/// Checks the URL of a server that is sent credentials.
pub fn check_https(url: &str) -> Check {
    require(
        !url.contains(['@', '?', '#']),
        "a server's URL cannot hold a user, a query or a fragment",
    )?;
    let is_https = url
        .strip_prefix("https://")
        .is_some_and(|host| !host.is_empty());
    require(is_https, &format!("`{url}` must start with https://"))
}
