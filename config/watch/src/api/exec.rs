//! Credential plugins, by which the managed clusters of cloud providers hand out tokens.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::tls::Identity;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::Login;
use crate::clock::{self, UnixTime};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How long before its end a credential is replaced.
const MARGIN_SECONDS: i64 = 10;

/// The `exec` entry of a kubeconfig's user.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    api_version: String,
    pub command: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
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
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    /// A command with a slash in it starts at the kubeconfig's folder.
    pub fn relative_to(mut self, folder: &Path) -> Self {
        if self.command.components().count() > 1 {
            self.command = folder.join(self.command);
        }
        self
    }

    pub async fn run(&self) -> Result<Credential> {
        let ran = timeout(TIMEOUT, self.output()).await;
        let result = ran.unwrap_or_else(|_| Err(anyhow::anyhow!("it did not end in time")));
        result.with_context(|| format!("the credential plugin `{}`", self.command.display()))
    }

    async fn output(&self) -> Result<Credential> {
        let request = json!({
            "apiVersion": self.api_version, "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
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
        ensure!(status.success(), "it ended with {status}");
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

    pub fn apply(&self, login: &mut Login) {
        login.token = self.token.clone().or(login.token.take());
        if let (Some(certificate), Some(key)) =
            (&self.client_certificate_data, &self.client_key_data)
        {
            let (certificate, key) = (certificate.clone(), key.clone());
            login.trust.identity = Some(Identity { certificate, key });
        }
    }
}
