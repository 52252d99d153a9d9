//! Options of the commands that talk to a running daemon.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use picket_control::reports::{Filter, Pattern};
use picket_control::{Client, SOCKET_NAME};
use picket_daemon::Config;
use picket_model::{Port, Protocol};
use serde::Serialize;

use crate::output::write_json;

#[derive(clap::Args)]
pub struct DaemonOptions {
    /// Talk to the daemon that runs with this configuration file
    #[arg(long, value_name = "FILE", conflicts_with = "socket")]
    config: Option<PathBuf>,
    /// The daemon's control socket, or the folder that holds it
    #[arg(long, value_name = "PATH", default_value = picket_control::DEFAULT_RUNTIME_DIR)]
    socket: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl DaemonOptions {
    pub fn client(&self) -> anyhow::Result<Client> {
        let path = &self.socket;
        let socket = match &self.config {
            Some(config) => Config::load(config)?.runtime_dir.join(SOCKET_NAME),
            None if path.is_dir() || path == Path::new(picket_control::DEFAULT_RUNTIME_DIR) => {
                path.join(SOCKET_NAME)
            }
            None => path.clone(),
        };
        Ok(Client { socket })
    }

    pub fn write_line(
        &self,
        out: &mut impl Write,
        item: &(impl Display + Serialize),
    ) -> io::Result<()> {
        match self.json {
            true => write_json(out, item),
            false => writeln!(out, "{item}"),
        }
    }
}

#[derive(clap::Args)]
pub struct FilterOptions {
    /// Only traffic from or to this: ADDRESS, ADDRESS:PORT, a range, or CLUSTER[/NAMESPACE[/NAME]]
    /// for a pod, a workload or a Service
    #[arg(value_name = "END")]
    either: Option<Pattern>,
    /// Only traffic from this source
    #[arg(long, value_name = "END")]
    from: Option<Pattern>,
    /// Only traffic to this destination
    #[arg(long, value_name = "END")]
    to: Option<Pattern>,
    /// Only this protocol, such as udp
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Only to this port, such as tcp/443
    #[arg(long)]
    port: Option<Port>,
}

impl From<FilterOptions> for Filter {
    fn from(filter: FilterOptions) -> Self {
        Self {
            either: filter.either,
            from: filter.from,
            to: filter.to,
            protocol: filter.protocol,
            port: filter.port,
        }
    }
}
