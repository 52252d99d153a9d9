//! A NATS server that speaks only TLS.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::{Authority, await_ready, free_port, tool};
use crate::{Netns, Process};

pub struct Nats {
    pub address: SocketAddr,
    pub authority: Authority,
    netns: Option<Netns>,
    process: Option<Process>,
    folder: TempDir,
}

impl Nats {
    /// Starts on loopback. `config` is the rest of the configuration: users, JetStream. Its paths
    /// start at the server's own folder.
    pub fn start(config: &str) -> Result<Self> {
        Self::launch(None, (Ipv4Addr::LOCALHOST, free_port()?).into(), config)
    }

    pub fn start_in(netns: &Netns, address: SocketAddr, config: &str) -> Result<Self> {
        Self::launch(Some(netns.clone()), address, config)
    }

    fn launch(netns: Option<Netns>, address: SocketAddr, config: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let authority = Authority::new(folder.path())?;
        authority.server("server", &address.ip().to_string())?;
        let tls = "tls { cert_file: server.crt, key_file: server.key }";
        let text = format!("listen: \"{address}\"\n{tls}\n{config}\n");
        fs::write(folder.path().join("nats.conf"), text)?;
        let mut nats = Self {
            address,
            authority,
            netns,
            process: None,
            folder,
        };
        nats.resume()?;
        Ok(nats)
    }

    pub fn url(&self) -> String {
        format!("tls://{}", self.address)
    }

    pub fn ca_file(&self) -> &Path {
        self.authority.ca_file()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills the server. Its files stay.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts the server again, and returns once it is ready.
    pub fn resume(&mut self) -> Result<()> {
        let mut command = Command::new(tool("nats-server"));
        command
            .args(["--config", "nats.conf"])
            .current_dir(&self.folder);
        let mut process = Process::start(self.netns.as_ref(), &mut command)?;
        await_ready(&mut process, |server| {
            server.stderr().contains("Server is ready")
        })?;
        self.process = Some(process);
        Ok(())
    }
}
