//! `fleet.toml`. `docs/fleet.md` lists its keys.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::path::{self, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use picket_control::{Client, SOCKET_NAME};
use picket_engine::settings::Within;
use picket_model::lenient::parsed;
use picket_model::{Error, Nats, text};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "parsed")]
    pub(crate) fleet: SafeName,
    /// The number of replicas of each bucket that picket creates.
    #[serde(default = "one", deserialize_with = "parsed")]
    pub(crate) replicas: Within<1, 5>,
    pub(crate) nats: Nats,
    pub(crate) publish: Option<Publish>,
    #[serde(rename = "box")]
    pub(crate) this_box: Option<BoxConfig>,
    pub(crate) follow: Option<Follow>,
    pub(crate) pair: Option<Pair>,
    pub(crate) metrics: Option<Metrics>,
}

fn one() -> Within<1, 5> {
    Within(1)
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    pub private_key_file: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoxConfig {
    #[serde(deserialize_with = "parsed")]
    pub name: SafeName,
    /// The daemon's `runtime_dir`, which holds its control socket.
    #[serde(default = "default_runtime_dir")]
    runtime_dir: PathBuf,
}

fn default_runtime_dir() -> PathBuf {
    picket_control::DEFAULT_RUNTIME_DIR.into()
}

impl BoxConfig {
    pub fn daemon(&self) -> Client {
        let socket = self.runtime_dir.join(SOCKET_NAME);
        Client { socket }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Follow {
    pub policy: PathBuf,
    pub public_key_file: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    #[serde(deserialize_with = "parsed")]
    pub peer: SafeName,
    /// The VRRP address that keepalived gives to the active box.
    #[serde(deserialize_with = "parsed")]
    pub address: IpAddr,
    pub key_file: PathBuf,
    #[serde(default = "default_fault_file")]
    pub fault_file: PathBuf,
    pub wire: Option<Wire>,
}

fn default_fault_file() -> PathBuf {
    "/run/picket-sync/fault".into()
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wire {
    #[serde(deserialize_with = "parsed")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "parsed")]
    pub peer: SocketAddr,
    #[serde(default = "default_lease", deserialize_with = "parsed")]
    lease_ms: Within<200, 60_000>,
}

fn default_lease() -> Within<200, 60_000> {
    Within(500)
}

impl Wire {
    pub fn term(&self) -> Duration {
        Duration::from_millis(self.lease_ms.0 as u64)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "parsed")]
    pub listen: SocketAddr,
}

/// A name that is safe in a NATS subject, key or bucket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SafeName(pub String);

impl FromStr for SafeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        match (1..=63).contains(&text.len()) && text.chars().all(is_safe) {
            true => Ok(Self(text.into())),
            false => Err("use 1 to 63 letters, digits, `-` and `_`"),
        }
    }
}

impl Display for SafeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Config {
    pub const DEFAULT_PATH: &str = "/etc/picket/fleet.toml";

    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut config: Self = text::read_toml(path)?;
        (config.check()).map_err(|message| Error::invalid(path, message))?;
        let file = path::absolute(path).map_err(Error::io(path))?;
        for path in config.paths() {
            *path = file.parent().unwrap_or(&file).join(&path);
        }
        Ok(config)
    }

    fn check(&self) -> Result<(), String> {
        self.nats.check()?;
        match (&self.this_box, &self.pair) {
            (None, pair) if pair.is_some() || self.follow.is_some() => {
                Err("[follow] and [pair] need a [box] table with this box's `name`".into())
            }
            (Some(this_box), Some(pair)) if this_box.name == pair.peer => Err(format!(
                "`peer` under [pair] is {}, which is this box: name the other one",
                pair.peer
            )),
            _ => Ok(()),
        }
    }

    fn paths(&mut self) -> Vec<&mut PathBuf> {
        let mut paths: Vec<_> = self.nats.paths().collect();
        paths.extend(self.publish.as_mut().map(|it| &mut it.private_key_file));
        paths.extend(self.this_box.as_mut().map(|it| &mut it.runtime_dir));
        if let Some(follow) = &mut self.follow {
            paths.extend([&mut follow.policy, &mut follow.public_key_file]);
        }
        if let Some(pair) = &mut self.pair {
            paths.extend([&mut pair.key_file, &mut pair.fault_file]);
        }
        paths
    }
}
