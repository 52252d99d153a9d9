//! The demo over real sockets: each cluster is a network namespace, and `picket run` is in a third.

use std::collections::hash_map::{Entry, HashMap};
use std::io::{Read, Write};
use std::net::{SocketAddrV4, TcpStream};
use std::{env, fs};

use anyhow::{Context, Result};
use picket_control::reports::BlockOutcome;
use picket_control::{Client, Command, SOCKET_NAME};
use picket_daemon::Config;
use picket_engine::DropReason;
use picket_lab::{
    Appliance, Echo, Link, Wire, begin_connecting, is_silent, usable_cores, wait_for,
};
use picket_model::{Document, Policy, store};
use picket_policy::{Block, BlockRequest};
use tempfile::TempDir;

use super::border::{Border, Endpoint};
use super::example::CLUSTERS;
use super::interrupt::Interrupt;

const QUEUES: u32 = 2;

/// Fields are dropped in order, so the daemon has stopped by the time its folder is removed.
pub struct Live<'a> {
    daemon: Appliance,
    servers: HashMap<SocketAddrV4, Echo>,
    wire: Wire,
    workers: usize,
    writer: store::Writer,
    policy: Policy,
    interrupt: &'a Interrupt,
    folder: TempDir,
}

impl<'a> Live<'a> {
    pub fn start(document: Document, interrupt: &'a Interrupt) -> Result<Self> {
        let folder =
            TempDir::with_prefix("picket-demo-").context("cannot make a temporary folder")?;
        let mut writer = store::Writer::new(folder.path().join("policy"));
        let policy = writer.write(document)?;

        let wire = Wire::new(QUEUES)?;
        for pod in policy.endpoints() {
            for address in &pod.addresses {
                host_of(&wire, &pod.cluster).add_address(&format!("{address}/8"))?;
            }
        }
        let mut cores = usable_cores()?;
        cores.truncate(QUEUES as usize);
        let ports = [
            (wire.east_port.name(), CLUSTERS[0]),
            (wire.west_port.name(), CLUSTERS[1]),
        ];
        let config = folder.path().join("picket.toml");
        fs::write(&config, Appliance::config("policy", &ports, &cores))?;

        interrupt.check()?;
        let daemon = Appliance::start(&wire.border, &env::current_exe()?, &config)?;
        Ok(Self {
            daemon,
            servers: HashMap::new(),
            wire,
            workers: cores.len(),
            writer,
            policy,
            interrupt,
            folder,
        })
    }

    /// Does `send`, and waits until either its result `arrived` or picket counts a drop for `reason`.
    fn send_and_wait<T>(
        &self,
        reason: DropReason,
        send: impl FnOnce() -> Result<T>,
        arrived: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let drops = || {
            self.daemon
                .metric("picket_drops_total", &[("reason", reason.as_str())])
        };
        let before = drops()?;
        let sent = send()?;
        self.wait_for("an answer or a drop", || {
            arrived(&sent) || drops().is_ok_and(|now| now > before)
        })?;
        Ok(arrived(&sent).then_some(sent))
    }

    fn wait_for(&self, what: &str, done: impl Fn() -> bool) -> Result<()> {
        wait_for(what, || self.interrupt.check().is_err() || done())
            .with_context(|| format!("picket run logged: {}", self.daemon.process.stderr()))?;
        self.interrupt.check()
    }
}

fn host_of<'w>(wire: &'w Wire, cluster: &str) -> &'w Link {
    if cluster == CLUSTERS[0] {
        &wire.east
    } else {
        &wire.west
    }
}

impl Border for Live<'_> {
    type Connection = TcpStream;

    fn description(&self) -> String {
        let workers = match self.workers {
            1 => "one pinned worker".into(),
            count => format!("{count} pinned workers"),
        };
        format!(
            "This is live: real TCP connections cross `picket run`, over AF_XDP with {workers}.\n\
             It all happens in throwaway network namespaces. Your own network is not touched."
        )
    }

    fn connect(&mut self, client: Endpoint, server: Endpoint) -> Result<Option<TcpStream>> {
        // A server listens on every port that is tried, so only picket can block a connection.
        if let Entry::Vacant(entry) = self.servers.entry(server.address) {
            let netns = host_of(&self.wire, server.cluster).netns();
            entry.insert(Echo::start(netns, server.address.into())?);
        }
        let netns = host_of(&self.wire, client.cluster).netns();
        let syn = || {
            Ok(begin_connecting(
                netns,
                (*client.address.ip()).into(),
                server.address.into(),
            )?)
        };
        self.send_and_wait(DropReason::Policy, syn, |stream| stream.peer_addr().is_ok())
    }

    fn exchange(
        &mut self,
        stream: &mut TcpStream,
        message: &[u8],
        reason: DropReason,
    ) -> Result<bool> {
        let send = || Ok((&*stream).write_all(message)?);
        // A reset is no answer.
        let is_answered = |(): &()| !is_silent(stream) && matches!(stream.peek(&mut [0]), Ok(1));
        if self.send_and_wait(reason, send, is_answered)?.is_none() {
            return Ok(false);
        }
        stream.read_exact(&mut vec![0; message.len()])?;
        Ok(true)
    }

    fn apply(&mut self, document: Document) -> Result<()> {
        self.policy = self.writer.write(document)?;
        let revision = [("revision", self.policy.revision())];
        self.wait_for("the new policy", || {
            self.daemon.metric("picket_policy_info", &revision).is_ok()
        })
    }

    fn block(&mut self, request: &BlockRequest) -> Result<Vec<Block>> {
        let config = Config::load(&self.folder.path().join("picket.toml"))?;
        let socket = config.runtime_dir.join(SOCKET_NAME);
        let command = Command::Block {
            yes: false,
            dry_run: false,
        };
        let outcome: BlockOutcome = Client { socket }.send(command, request)?.first()?;
        Ok(outcome.blocks)
    }

    fn policy(&self) -> &Policy {
        &self.policy
    }

    fn totals(&self) -> Result<(u64, u64)> {
        let packets = |verdict| {
            self.daemon
                .metric("picket_packets_total", &[("verdict", verdict)])
        };
        Ok((packets("forward")? as u64, packets("drop")? as u64))
    }
}
