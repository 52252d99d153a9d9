//! A real web server, whose log is the witness of what crossed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use picket_lab::{Netns, Process, wait_for};
use tempfile::TempDir;

/// One nginx process. Relative paths in its configuration start at its own folder.
pub struct Nginx {
    pub process: Process,
    folder: TempDir,
}

impl Nginx {
    /// `http` is the inside of the `http` block. It may use the log format `brief`.
    pub fn start(netns: &Netns, http: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path temporary;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
            http {{ log_format brief '$request_method $uri'; {} {http} }}",
            temporary.concat()
        );
        fs::write(folder.path().join("nginx.conf"), config)?;
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
        let mut process = netns.spawn(command.arg(folder.path()))?;
        // The file is written once the sockets listen.
        let pid = folder.path().join("nginx.pid");
        wait_for("nginx", || pid.exists() || process.status().is_some())?;
        (pid.exists().then_some(())).with_context(|| process.stderr())?;
        Ok(Self { process, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
