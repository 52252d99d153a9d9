//! A client and a server with a box between them, where every link has a NAPI thread of its own.
//! Without those, a host's TCP would run in the box's thread, and count as the box's time.

use std::net::Ipv4Addr;
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use picket_lab::{Appliance, Link, Netns, Process, Wire, veth, wait_for};
use tempfile::TempDir;

use super::policy::POLICY;
use crate::live::sched::{self, Priority};

pub const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 2, 0, 1);
const PROXY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);

const HAPROXY: &str = "global
    nbthread 1
    maxconn 400
defaults
    mode http
    timeout connect 1m
    timeout client 1m
    timeout server 1m
    http-reuse always
frontend border
    bind :80
    bind :81 proto h2
    http-request reject unless { method GET PUT } { path_reg ^/api/v[0-9]+/ }
    use_backend http2 if { dst_port 81 }
    default_backend http1
backend http1
    server west 10.2.0.1:80
backend http2
    server west 10.2.0.1:81 proto h2
";

pub struct Network {
    _process: Process,
    pub client: Netns,
    pub server: Netns,
    /// What the client dials.
    pub address: Ipv4Addr,
    /// The threads whose time counts.
    threads: Vec<Pid>,
    _folder: TempDir,
}

impl Network {
    pub fn with_picket(core: usize) -> Result<Self> {
        let (wire, folder) = (wire("p", 8)?, tempfile::tempdir()?);
        let ports = [
            (wire.east_port.name(), "east"),
            (wire.west_port.name(), "west"),
        ];
        let config = folder.path().join("picket.toml");
        fs::write(&config, Appliance::config("policy.toml", &ports, &[core]))?;
        fs::write(folder.path().join("policy.toml"), POLICY)?;
        let daemon = Appliance::start(&wire.border, &picket_lab::built_picket()?, &config)?;
        let workers = sched::pinned_threads(Pid::from_raw(daemon.process.id() as i32), core)?;
        Self::new(wire, (daemon.process, workers), SERVER, core, folder)
    }

    pub fn with_haproxy(core: usize) -> Result<Self> {
        let (wire, folder) = (wire("h", 16)?, tempfile::tempdir()?);
        wire.east_port.add_address(&format!("{PROXY}/16"))?;
        wire.west_port.add_address("10.2.0.2/16")?;
        for port in [&wire.east_port, &wire.west_port] {
            use_napi(port)?;
            // As on the hosts, so that a frame is what a cable would carry.
            port.set_offloads(&["tx-checksum-ip-generic"], false)?;
        }
        let config = folder.path().join("haproxy.cfg");
        fs::write(&config, HAPROXY)?;
        let process =
            (wire.border).spawn(Command::new("haproxy").arg("-db").arg("-f").arg(config))?;
        let listens = || std::net::TcpStream::connect((PROXY, 81)).is_ok();
        wait_for("HAProxy to listen", || wire.border.run(listens))
            .map_err(|why| why.context(process.stderr()))?;
        let thread = Pid::from_raw(process.id() as i32);
        Self::new(wire, (process, vec![thread]), PROXY, core, folder)
    }

    fn new(
        wire: Wire,
        (process, workers): (Process, Vec<Pid>),
        address: Ipv4Addr,
        core: usize,
        folder: TempDir,
    ) -> Result<Self> {
        ensure!(!workers.is_empty(), "the box has no packet thread");
        let mut threads = Vec::new();
        let schedule = |threads: &[Pid], priority| {
            threads.iter().try_for_each(|thread| {
                sched::pin(*thread, core).and_then(|()| sched::set_priority(*thread, priority))
            })
        };
        for (host, port) in [(&wire.east, &wire.east_port), (&wire.west, &wire.west_port)] {
            // The hosts receive only once the box has nothing left to do.
            schedule(&sched::thread_napi(host)?, Priority::GeneratorWaiting)?;
            threads.extend(sched::thread_napi(port)?);
        }
        schedule(&threads, Priority::Napi)?;
        schedule(&workers, Priority::Firewall)?;
        Ok(Self {
            _process: process,
            client: wire.east.netns().clone(),
            server: wire.west.netns().clone(),
            address,
            threads: iter::chain(threads, workers).collect(),
            _folder: folder,
        })
    }

    pub fn cpu_time_of(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let before = sched::cpu_time(&self.threads)?;
        work()?;
        Ok(sched::cpu_time(&self.threads)? - before)
    }
}

/// A veth has a NAPI only with XDP or GRO.
fn use_napi(link: &Link) -> Result<()> {
    link.set_offloads(&["rx-gro", "rx-udp-gro-forwarding"], true)
}

/// NAPI threads are found by their link's name, so each name is unique on the machine.
fn wire(tag: &str, prefix_len: u8) -> Result<Wire> {
    let border = Netns::new()?;
    let plug = |side: &str, address: Ipv4Addr| {
        let [host, port] = ["h", "b"].map(|end| format!("{:x}{tag}{side}{end}", process::id()));
        let (host, port) = veth((&Netns::new()?, &host), (&border, &port), 1)?;
        let (host, port) = Wire::plug(host, port)?;
        use_napi(&host)?;
        host.add_address(&format!("{address}/{prefix_len}"))?;
        anyhow::Ok((host, port))
    };
    let ((east, east_port), (west, west_port)) = (plug("e", CLIENT)?, plug("w", SERVER)?);
    Ok(Wire {
        east,
        west,
        border,
        east_port,
        west_port,
    })
}
