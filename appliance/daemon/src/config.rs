//! `picket.toml`. `docs/configuration.md` lists its keys.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

use picket_control::reports::EventKind;
use picket_control::{DEFAULT_RUNTIME_DIR, SideNames};
use picket_engine::MAX_WORKERS;
use picket_engine::settings::{self, Settings, Within};
use picket_model::lenient::{Parsed, list, parsed, parsed_list};
use picket_model::{Name, text};
use picket_policy::{Side, Sides};
use picket_xdp::HostService;
use serde::{Deserialize, Deserializer};

use crate::unjudged_vlans::{self, VlanRange};
use crate::{Error, host_services};

/// A configuration that has passed every check that does not depend on the machine.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub policy: PathBuf,
    #[serde(default = "default_mode")]
    pub mode: Mode,
    /// Whether this box is one of an active and standby pair.
    #[serde(default, deserialize_with = "parsed")]
    pub paired: bool,
    #[serde(default = "default_runtime_dir")]
    pub runtime_dir: PathBuf,
    state_dir: Option<PathBuf>,
    #[serde(rename = "port", default, deserialize_with = "list")]
    pub ports: Vec<Port>,
    #[serde(default, deserialize_with = "unjudged_vlans::deserialize")]
    pub(crate) unjudged_vlans: Vec<VlanRange>,
    #[serde(default)]
    pub workers: WorkerSettings,
    #[serde(default)]
    pub xdp: XdpSettings,
    #[serde(default)]
    pub metrics: MetricsSettings,
    pub(crate) flow_log: Option<FlowLogSettings>,
    #[serde(default)]
    pub(crate) traffic: TrafficSettings,

    // The engine's sections. `flatten` would lose the check for unknown keys, and their lines.
    #[serde(default)]
    enforcement: settings::Enforcement,
    #[serde(default)]
    flows: settings::Flows,
    #[serde(default)]
    timeouts: settings::Timeouts,
    #[serde(default)]
    tcp: settings::Tcp,
    #[serde(default)]
    fragments: settings::Fragments,
    #[serde(default)]
    inspection: settings::Inspection,
    #[serde(default)]
    tunnels: settings::Tunnels,
    #[serde(default)]
    control: settings::Control,
}

/// What a running daemon finds in its configuration file.
pub struct Reread {
    pub mode: settings::Mode,
    /// Another key has changed since the start.
    pub needs_restart: bool,
}

picket_model::keywords! {
    pub enum Mode {
        Wire = "wire",
        Routed = "routed",
    }
}

fn default_mode() -> Mode {
    Mode::Wire
}

/// The most ports in routed mode.
const MAX_PORTS: usize = 32;
/// The most members in each port of a wire.
const MAX_MEMBERS: usize = 32;

fn default_runtime_dir() -> PathBuf {
    DEFAULT_RUNTIME_DIR.into()
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// At least one. Several are the members of a link aggregate, on a wire.
    #[serde(rename = "interface", deserialize_with = "members")]
    pub interfaces: Vec<String>,
    #[serde(rename = "cluster", deserialize_with = "parsed_list")]
    pub clusters: Vec<Name>,
    #[serde(default, deserialize_with = "host_services::deserialize")]
    pub host_services: Vec<HostService>,
}

pub(crate) fn members<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let names: Vec<String> = parsed_list(from)?;
    if !(1..=MAX_MEMBERS).contains(&names.len()) {
        return Err(serde::de::Error::custom(format!(
            "name one interface, or list up to {MAX_MEMBERS} members of a link aggregate"
        )));
    }
    Ok(names)
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerSettings {
    #[serde(deserialize_with = "cores")]
    pub cores: Option<Vec<usize>>,
    #[serde(deserialize_with = "parsed")]
    pub spin: bool,
    #[serde(deserialize_with = "parsed")]
    pub spin_under_load: bool,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self {
            cores: None,
            spin: false,
            spin_under_load: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct XdpSettings {
    /// If it is not written, the ports' drivers decide.
    #[serde(deserialize_with = "written")]
    pub zero_copy: Option<bool>,
    #[serde(deserialize_with = "parsed")]
    pub ring_size: RingSize,
}

fn written<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    parsed(from).map(Some)
}

impl Default for XdpSettings {
    fn default() -> Self {
        Self {
            zero_copy: None,
            ring_size: RingSize(2048),
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsSettings {
    listen: Option<Parsed<Listen>>,
    /// How many rules may have a series of their own.
    #[serde(deserialize_with = "parsed")]
    pub max_rules: Within<0, 1_000_000>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self {
            listen: None,
            max_rules: Within(200),
        }
    }
}

impl MetricsSettings {
    pub fn address(&self) -> Option<SocketAddr> {
        self.listen.map(|Parsed(Listen(address))| address)
    }
}

/// `[traffic]`
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrafficSettings {
    #[serde(deserialize_with = "parsed")]
    pub enabled: bool,
    #[serde(deserialize_with = "parsed")]
    pub keep: settings::Seconds,
    #[serde(deserialize_with = "parsed")]
    pub max_megabytes: Within<64, 16_384>,
}

impl Default for TrafficSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            keep: settings::Seconds(30 * 86_400),
            max_megabytes: Within(256),
        }
    }
}

/// `[flow_log]`
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowLogSettings {
    pub path: PathBuf,
    #[serde(default, deserialize_with = "list")]
    pub events: Vec<EventKind>,
    /// The limit applies to each kind of event, so that a flood of drops hides no connection.
    #[serde(default = "default_rate", deserialize_with = "parsed")]
    pub lines_per_second: Within<1, 1_000_000>,
}

fn default_rate() -> Within<1, 1_000_000> {
    Within(1000)
}

impl FlowLogSettings {
    /// The `path` that stands for standard output.
    pub const STDOUT: &str = "-";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RingSize(pub u32);

impl FromStr for RingSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = |size: &u32| size.is_power_of_two() && (64..=32768).contains(size);
        let size = text.parse().ok().filter(fits);
        size.map(Self).ok_or("give a power of two from 64 to 32768")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Listen(SocketAddr);

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // As in Prometheus's own flags, no host means every address.
        let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
        let addresses = format!("{host}{text}")
            .to_socket_addrs()
            .into_iter()
            .flatten();
        (addresses.min_by_key(SocketAddr::is_ipv6).map(Self))
            .ok_or("give an address and a port, such as \"127.0.0.1:9732\" or \"[::]:9732\"")
    }
}

/// One core, a range, or several of either, as `taskset` and `isolcpus` take them.
pub(crate) struct CoreList(pub Vec<usize>);

impl FromStr for CoreList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let [first, last] = [first, last].map(|core| core.trim().parse::<usize>().ok());
            Some(first?..=last?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ranges = ranges.ok_or("give core numbers, such as [2, 3] or \"2-5\"")?;
        // This bounds a huge range, and leaves enough cores for the caller to refuse it.
        Ok(Self(ranges.into_iter().flatten().take(1 << 16).collect()))
    }
}

fn cores<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<usize>>, D::Error> {
    let cores: Vec<_> = parsed_list(from)?
        .into_iter()
        .flat_map(|CoreList(cores)| cores)
        .collect();
    if !(1..=MAX_WORKERS).contains(&cores.len()) {
        return Err(serde::de::Error::custom(format!(
            "give from 1 to {MAX_WORKERS} cores"
        )));
    }
    Ok(Some(cores))
}

impl Config {
    pub const DEFAULT_PATH: &str = "/etc/picket/picket.toml";

    pub fn load(path: &Path) -> Result<Self, picket_model::Error> {
        let mut config: Self = text::read_toml(path)?;
        config
            .check()
            .map_err(|message| picket_model::Error::invalid(path, message))?;
        let file = path::absolute(path).map_err(picket_model::Error::io(path))?;
        let paths = [&mut config.policy, &mut config.runtime_dir];
        let log = config.flow_log.as_mut().map(|log| &mut log.path);
        let log = log.filter(|path| path.as_os_str() != FlowLogSettings::STDOUT);
        for path in paths.into_iter().chain(&mut config.state_dir).chain(log) {
            *path = file
                .parent()
                .unwrap_or(&file)
                .join(&path)
                .components()
                .collect();
        }
        Ok(config)
    }

    /// Reads `path`, which this configuration came from, again.
    pub(crate) fn reread(&self, path: &Path) -> Result<Reread, picket_model::Error> {
        let mut now = Self::load(path)?;
        let mode = std::mem::replace(&mut now.enforcement.mode, self.enforcement.mode);
        Ok(Reread {
            mode,
            needs_restart: now != *self,
        })
    }

    fn check(&self) -> Result<(), String> {
        if self.policy.as_os_str().is_empty() {
            return Err("`policy` is empty: name an exported folder or a policy file".into());
        }
        self.check_ports()?;
        match self.workers.repeated_core() {
            Some(core) if self.workers.spin => Err(format!(
                "workers that spin cannot share core {core}: list it once"
            )),
            _ => Ok(()),
        }
    }

    fn check_ports(&self) -> Result<(), String> {
        match (self.mode, self.ports.len()) {
            (Mode::Wire, 2) | (Mode::Routed, 2..=MAX_PORTS) => {}
            (Mode::Wire, count) => {
                return Err(format!(
                    "a wire has two ports, not {count}: write exactly two [[port]] tables, or `mode = \"routed\"` for more"
                ));
            }
            (Mode::Routed, count) => {
                return Err(format!(
                    "routed mode takes from 2 to {MAX_PORTS} [[port]] tables, not {count}"
                ));
            }
        }
        if self.mode == Mode::Wire && self.ports.iter().any(|port| !port.host_services.is_empty()) {
            return Err("a wire passes nothing to the box itself: remove `host_services`, or write `mode = \"routed\"`".into());
        }
        self.check_members()?;
        let pairs = (0..self.ports.len()).flat_map(|at| (0..at).map(move |before| (before, at)));
        for (before, at) in pairs {
            let (one, other) = (&self.ports[before], &self.ports[at]);
            if let Some(name) = (one.interfaces.iter()).find(|name| other.interfaces.contains(name))
            {
                return Err(format!("both ports are {name}: name two interfaces"));
            }
            let shared = one
                .clusters
                .iter()
                .find(|name| other.clusters.contains(name));
            if let Some(cluster) = shared.filter(|_| self.side_of(before) != self.side_of(at)) {
                let remedy = match self.mode {
                    Mode::Wire => "name it on the port that leads to it",
                    Mode::Routed => "ports that share a cluster must list the same clusters",
                };
                return Err(format!(
                    "cluster {cluster} is behind both {} and {}: {remedy}",
                    one.interfaces[0], other.interfaces[0]
                ));
            }
        }
        Ok(())
    }

    fn check_members(&self) -> Result<(), String> {
        for Port { interfaces, .. } in &self.ports {
            let mut names = interfaces.iter().enumerate();
            if let Some((_, name)) = names.find(|&(at, name)| interfaces[..at].contains(name)) {
                return Err(format!("a port lists {name} twice: list each member once"));
            }
            if self.mode == Mode::Routed && interfaces.len() > 1 {
                return Err(format!(
                    "a routed port is one interface: make a bond of {} and name that, or give each a [[port]] with the same clusters",
                    interfaces.join(" and ")
                ));
            }
        }
        match [0, 1].map(|port| self.ports[port].interfaces.len()) {
            [one, other] if one != other => Err(format!(
                "one port lists {one} interfaces and the other {other}: a wire pairs them in order, so list equally many"
            )),
            _ if self.mode == Mode::Routed && !self.unjudged_vlans.is_empty() => Err(
                "`unjudged_vlans` is for a wire: remove it, since a router forwards only the VLANs that are ports".into(),
            ),
            _ => Ok(()),
        }
    }

    /// Every interface that is named, with the position of its port. On a wire, each member is
    /// followed by its partner.
    pub fn interfaces(&self) -> impl Iterator<Item = (usize, &str)> {
        (0..MAX_MEMBERS).flat_map(|member| {
            let ports = self.ports.iter().enumerate();
            ports.filter_map(move |(at, port)| Some((at, port.interfaces.get(member)?.as_str())))
        })
    }

    /// Routed ports with the same clusters share a side, so that a flow may use any of them. Sides
    /// are numbered in the order of their first ports.
    pub fn side_of(&self, port: usize) -> Side {
        let first = self.first_like(port);
        Side(
            self.first_ports()
                .take_while(|&other| other < first)
                .count() as u8,
        )
    }

    /// The first port of each side.
    pub fn first_ports(&self) -> impl Iterator<Item = usize> {
        (0..self.ports.len()).filter(|&port| self.first_like(port) == port)
    }

    fn first_like(&self, port: usize) -> usize {
        let clusters = |port: usize| BTreeSet::from_iter(&self.ports[port].clusters);
        let is_alike =
            |other: &usize| self.mode == Mode::Routed && clusters(*other) == clusters(port);
        (0..port).find(is_alike).unwrap_or(port)
    }

    /// Where to keep what must outlive a reboot.
    pub fn state_dir(&self) -> &Path {
        self.state_dir.as_ref().unwrap_or(&self.runtime_dir)
    }

    pub fn sides(&self) -> Sides {
        Sides::new(self.side_clusters())
    }

    /// The clusters behind each side.
    pub(crate) fn side_clusters(&self) -> SideNames {
        let clusters = self.first_ports().map(|port| &self.ports[port].clusters);
        clusters.cloned().collect()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            enforcement: self.enforcement.clone(),
            flows: self.flows.clone(),
            timeouts: self.timeouts.clone(),
            tcp: self.tcp.clone(),
            fragments: self.fragments.clone(),
            inspection: self.inspection.clone(),
            tunnels: self.tunnels.clone(),
            control: self.control.clone(),
        }
    }

    pub(crate) fn make_folders(&self) -> Result<(), Error> {
        for (key, path) in [
            ("runtime_dir", &*self.runtime_dir),
            ("state_dir", self.state_dir()),
        ] {
            let made = DirBuilder::new().recursive(true).mode(0o750).create(path);
            made.map_err(|cause| Error::Folder {
                key,
                path: path.into(),
                cause,
            })?;
        }
        Ok(())
    }
}

impl WorkerSettings {
    pub(crate) fn repeated_core(&self) -> Option<usize> {
        let cores = self.cores.as_ref()?;
        let repeated = (0..cores.len()).find(|&at| cores[..at].contains(&cores[at]));
        repeated.map(|at| cores[at])
    }
}
