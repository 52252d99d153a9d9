//! Runs the `exec` credential plugins with which EKS, GKE and AKS issue tokens.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::tls::Identity;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::clock::{self, UnixTime};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// A credential is replaced this long before it expires.
const MARGIN_SECONDS: i64 = 10;

/// The `exec` entry of a kubeconfig's user.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    api_version: String,
    pub command: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    provide_cluster_info: Option<bool>,
    /// The `spec.cluster` to send to the plugin, if it asks for that.
    #[serde(skip)]
    cluster: Option<Value>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Output {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    /// As in kubectl, a command with a slash is relative to the kubeconfig's folder.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        if self.command.components().count() > 1 {
            self.command = folder.join(self.command);
        }
        self
    }

    /// Sets the description of the cluster, which is sent only under `provideClusterInfo`.
    pub fn with_cluster(mut self, cluster: Value) -> Self {
        self.cluster = (self.provide_cluster_info == Some(true)).then_some(cluster);
        self
    }

    pub async fn run(&self) -> Result<Credential> {
        let ran = timeout(TIMEOUT, self.output()).await;
        let result = ran.unwrap_or_else(|_| Err(anyhow::anyhow!("it timed out")));
        result.with_context(|| format!("the credential plugin `{}`", self.command.display()))
    }

    async fn output(&self) -> Result<Credential> {
        let mut request = json!({
            "apiVersion": self.api_version, "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }
        let mut child = Command::new(&self.command)
            .args(self.args.iter().flatten())
            .envs(self.env.iter().flatten().map(|v| (&v.name, &v.value)))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (stdout, mut bytes) = (child.stdout.take().context("it has no output")?, Vec::new());
        stdout
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut bytes)
            .await?;
        let status = child.wait().await?;
        ensure!(status.success(), "it exited with {status}");
        let output = serde_json::from_slice::<Output>(&bytes).ok();
        Ok(output.context("it printed no ExecCredential")?.status)
    }
}

impl Credential {
    pub fn is_current(&self) -> bool {
        self.expiry()
            .is_none_or(|end| clock::now() < end - MARGIN_SECONDS)
    }

    fn expiry(&self) -> Option<UnixTime> {
        let time: jiff::Timestamp = self.expiration_timestamp.as_ref()?.parse().ok()?;
        Some(time.as_second())
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity {
            certificate: self.client_certificate_data.clone()?,
            key: self.client_key_data.clone()?,
        })
    }
}
