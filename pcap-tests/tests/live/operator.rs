//! Helpers that run commands against a running box, as an operator would.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use pcap_tests::live::{Border, CLUSTERS, EAST, Testbed, WEST, at, rule};
use picket_lab::{Process, WAIT_LIMIT, connect, wait_for};
use serde_json::Value;

/// A policy that names both hosts as pods, and allows `ports` from east to west.
pub fn with_pods(client: &str, ports: &[&str]) -> String {
    let pod = |cluster, namespace, name, address| {
        format!(
            "[[endpoint]]\ncluster = '{cluster}'\nnamespace = '{namespace}'\nname = \"{name}\"\n\
             addresses = '{address}'\n"
        )
    };
    let pods = pod("east", "shop", client, EAST) + &pod("west", "bank", "db-0", WEST);
    format!("{CLUSTERS}{pods}{}", rule("allow", "east", "west", ports))
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
    whole.map(parse).collect()
}

pub trait Operator {
    fn add_config(&self, text: &str) -> Result<()>;
    fn command(&self, arguments: &str) -> Result<Process>;
    /// Starts a command that streams, and waits until it is listening.
    fn listen(&self, arguments: &str) -> Result<Process>;
    fn lines(&self, arguments: &str) -> Result<Vec<Value>>;
    fn one(&self, arguments: &str) -> Result<Value>;
    /// Runs a command that must fail, and returns its standard error.
    fn refusal(&self, arguments: &str) -> Result<String>;
    /// Sends `request` to the control socket as it is.
    fn send(&self, request: &[u8]) -> Result<UnixStream>;
}

impl Operator for Testbed {
    fn add_config(&self, text: &str) -> Result<()> {
        self.edit_config(|config| format!("{config}{text}\n"))
    }

    fn command(&self, arguments: &str) -> Result<Process> {
        self.spawn_picket(&format!("{arguments} --config picket.toml"))
    }

    fn listen(&self, arguments: &str) -> Result<Process> {
        let process = self.command(arguments)?;
        wait_for("it to listen", || process.stderr().contains("listening"))
            .with_context(|| process.stderr())?;
        Ok(process)
    }

    fn lines(&self, arguments: &str) -> Result<Vec<Value>> {
        let process = self.command(&format!("{arguments} --json"))?;
        Ok(json_lines(&process.finish()?))
    }

    fn one(&self, arguments: &str) -> Result<Value> {
        let mut lines = self.lines(arguments)?;
        ensure!(lines.len() == 1, "picket {arguments} printed {lines:?}");
        Ok(lines.remove(0))
    }

    fn refusal(&self, arguments: &str) -> Result<String> {
        let mut process = self.command(arguments)?;
        ensure!(
            process.wait()?.code() == Some(2),
            "picket {arguments} did not fail"
        );
        Ok(process.stderr())
    }

    fn send(&self, request: &[u8]) -> Result<UnixStream> {
        let mut stream = UnixStream::connect(self.path("run/control.sock"))?;
        stream.set_read_timeout(Some(WAIT_LIMIT))?;
        stream.write_all(request)?;
        Ok(stream)
    }
}

/// An established connection that sends nothing by itself.
pub struct Pair {
    pub client: TcpStream,
    pub server: TcpStream,
}

impl Pair {
    pub fn open(border: &Border, (from, to): (IpAddr, IpAddr), port: u16) -> Result<Self> {
        let listener = border
            .west
            .netns()
            .run(|| TcpListener::bind(at(to, port)))?;
        let client = connect(border.east.netns(), from, at(to, port), WAIT_LIMIT)?;
        let server = picket_lab::accept_one(listener)?;
        server.set_write_timeout(Some(WAIT_LIMIT))?;
        Ok(Self { client, server })
    }

    pub fn server_sends(&self, length: usize) -> Result<()> {
        let (sent, mut received) = (vec![7; length], vec![0; length]);
        std::thread::scope(|scope| {
            scope.spawn(|| (&self.server).write_all(&sent));
            (&self.client).read_exact(&mut received)
        })
        .context("the server's bytes did not arrive")?;
        ensure!(sent == received, "the server's bytes were altered");
        Ok(())
    }

    /// Checks that the server's next bytes are dropped for `reason`.
    pub fn expect_cut(&self, border: &Border, reason: &str) -> Result<()> {
        border.dropping(reason, || Ok((&self.server).write_all(b"hello")?))?;
        ensure!(
            picket_lab::is_silent(&self.client),
            "the client received the bytes"
        );
        Ok(())
    }
}
