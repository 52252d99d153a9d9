//! DPDK as a peer. Its driver is compiled when a benchmark asks for it, so nothing else needs DPDK.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddrV4;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use tempfile::TempDir;

use crate::timing::Core;

/// An IPv4 five-tuple, as `struct tuple` in the driver.
pub type Key = [u8; 16];

pub fn key(protocol: u8, source: SocketAddrV4, destination: SocketAddrV4) -> Key {
    let mut key = [0; 16];
    key[0] = protocol;
    key[4..8].copy_from_slice(&source.ip().octets());
    key[8..12].copy_from_slice(&destination.ip().octets());
    key[12..14].copy_from_slice(&source.port().to_be_bytes());
    key[14..].copy_from_slice(&destination.port().to_be_bytes());
    key
}

/// A rule that both `rte_acl` and picket can hold.
#[derive(Clone, Copy)]
pub struct AclRule {
    pub protocol: u8,
    pub source: Ipv4Net,
    pub destination: Ipv4Net,
    pub ports: (u16, u16),
}

impl AclRule {
    /// As `struct rule` in the driver.
    fn words(&self) -> [u32; 7] {
        [
            self.protocol.into(),
            self.source.network().into(),
            self.source.prefix_len().into(),
            self.destination.network().into(),
            self.destination.prefix_len().into(),
            self.ports.0.into(),
            self.ports.1.into(),
        ]
    }
}

/// What the peer looks queries up in.
pub enum Table<'a> {
    /// `rte_acl`, on its fastest path here. The first matching rule wins.
    Acl(&'a [AclRule]),
    /// `rte_hash`, in bulk. The keys must be distinct.
    Hash(&'a [Key]),
}

/// The compiled driver.
pub struct Dpdk(TempDir);

impl Dpdk {
    /// The compiler flags for the installed DPDK. If it is missing, benchmarks skip the comparison.
    pub fn find() -> Result<String> {
        output(Command::new("pkg-config").args(["--cflags", "--libs", "libdpdk"]))
            .context("DPDK is not installed (Debian: libdpdk-dev and pkg-config)")
    }

    pub fn compile(flags: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("driver.c"), include_str!("driver.c"))?;
        let mut cc = Command::new("cc");
        cc.current_dir(&folder)
            .args(["-O3", "-Wall", "-Wextra", "driver.c", "-o", "driver"]);
        output(cc.args(flags.split_whitespace()).arg("-march=native"))?;
        Ok(Self(folder))
    }

    /// Builds `table` on `core`, and answers `queries` once.
    pub fn start(&self, core: &Core, table: Table, queries: &[Key]) -> Result<Peer> {
        let (mode, table) = match table {
            Table::Acl(rules) => {
                let words = rules.iter().flat_map(AclRule::words);
                ("acl", words.flat_map(u32::to_ne_bytes).collect())
            }
            Table::Hash(keys) => ("hash", keys.concat()),
        };
        let path = |name| self.0.path().join(name);
        fs::write(path("table"), table)?;
        fs::write(path("queries"), queries.as_flattened())?;
        let mut child = Command::new(path("driver"))
            .args([
                mode,
                &core.number().to_string(),
                "table",
                "queries",
                "results",
            ])
            .current_dir(&self.0)
            .env("RUNTIME_DIRECTORY", self.0.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut driver = Driver {
            replies: BufReader::new(child.stdout.take().context("no pipe")?),
            child,
        };
        let reply = driver.reply()?;
        let mut words = reply.splitn(3, ' ');
        let mut word = || words.next().context("the driver's reply is cut short");
        let results = fs::read(path("results"))?;
        let entry = |bytes: &[u8; 4]| u32::from_ne_bytes(*bytes).checked_sub(1);
        Ok(Peer {
            build_seconds: word()?.parse()?,
            bytes: word()?.parse()?,
            settings: word()?.into(),
            matches: results.as_chunks().0.iter().map(entry).collect(),
            driver,
        })
    }
}

pub struct Peer {
    pub build_seconds: f64,
    pub bytes: f64,
    pub settings: String,
    /// For each query, the position in the table of the rule or key that it found.
    pub matches: Vec<Option<u32>>,
    driver: Driver,
}

impl Peer {
    /// Answers every query again, and returns the CPU seconds that took.
    pub fn pass(&mut self) -> Result<f64> {
        writeln!(self.driver.child.stdin.as_ref().context("no pipe")?)?;
        Ok(self.driver.reply()?.parse()?)
    }
}

struct Driver {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Driver {
    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        self.replies.read_line(&mut line)?;
        ensure!(line.pop() == Some('\n'), "the DPDK driver stopped");
        Ok(line)
    }
}

impl Drop for Driver {
    /// Waiting closes the driver's input, which makes it exit.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", stderr.trim());
    Ok(String::from_utf8(output.stdout)?)
}
