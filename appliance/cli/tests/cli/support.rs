//! Runs the binary in a folder of its own.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Two clusters, in which only `web` may reach `ledger`, and only on its port `api`.
pub const SHOP: &str = include_str!("shop.toml");

pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self) -> &std::path::Path {
        self.0.path()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_picket"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, "")
    }

    /// Runs with at most 1 GiB of memory and 60 seconds of CPU time. The input comes through a pipe.
    pub fn feed_capped(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let script = r#"ulimit -v 1048576 && ulimit -t 60 && cat | "$0" "$@""#;
        let mut command = Command::new("sh");
        command.args(["-c", script, env!("CARGO_BIN_EXE_picket")]);
        command.args(arguments.split(' ')).current_dir(&self.0);
        self.output(command, input)
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        self.output(self.command(arguments), input)
    }

    fn output(&self, mut command: Command, input: impl AsRef<[u8]>) -> Run {
        let path = self.0.path().join("stdin");
        fs::write(&path, input).unwrap();
        let input = File::open(path).unwrap();
        let output = command.stdin(input).output().unwrap();
        Run {
            status: output.status.code().expect("no signal ends picket"),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no `{text}` in:\n{}", self.out);
        self
    }

    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no `{text}` in:\n{}", self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let lines = self.out.lines();
        lines.map(|l| serde_json::from_str(l).unwrap()).collect()
    }
}

/// A policy whose pods are each treated in a way of their own.
pub fn distinct_workloads(count: u16) -> String {
    let pod = |n: u16| {
        let [high, low] = n.to_be_bytes();
        format!(
            "[[endpoint]]\ncluster = 'east'\nname = 'p{n}'\naddresses = '10.1.{high}.{low}'\n\
             [[rule]]\naction = 'allow'\nto = {{ name = 'p{n}' }}\nports = 'tcp/{n}'\n"
        )
    };
    let pods: String = (0..count).map(pod).collect();
    format!("version = 1\n[[cluster]]\nname = 'east'\n{pods}")
}
