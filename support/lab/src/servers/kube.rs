//! A Kubernetes control plane: etcd and kube-apiserver, with no kubelet. Pods get their addresses
//! from whoever writes their status.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Authority, Https, await_ready, free_port, tool};
use crate::{Need, Process, wait_for};

#[derive(Default)]
pub struct KubeOptions {
    /// Where to make the cluster's folder, if not among the system's temporary files.
    pub parent: Option<PathBuf>,
    /// More flags for kube-apiserver.
    pub flags: Vec<String>,
}

pub struct Kube {
    pub port: u16,
    pub authority: Authority,
    admin: Https,
    flags: Vec<String>,
    // Fields are dropped in this order, the folder last.
    api_server: Option<Process>,
    _etcd: Process,
    folder: TempDir,
}

impl Kube {
    /// Whether the programs are installed. The error says which is not.
    pub fn check() -> Result<()> {
        let found = Self::PROGRAMS
            .iter()
            .try_for_each(|name| Need::Program(&tool(name)).check());
        found.context("run .ci/tools")
    }

    pub const PROGRAMS: [&str; 4] = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kubectl",
    ];

    /// Returns once the API is ready.
    pub fn start(options: KubeOptions) -> Result<Self> {
        let folder = TempDir::new_in(options.parent.unwrap_or_else(env::temp_dir))?;
        let authority = Authority::new(folder.path())?;
        authority.server("server", "127.0.0.1")?;
        authority.client("accounts", "none")?;
        let admin = authority.client("admin", "system:masters")?;
        let (port, etcd) = (free_port()?, format!("http://127.0.0.1:{}", free_port()?));
        let mut flags = api_server_flags(port, &etcd);
        flags.extend(options.flags);
        let mut kube = Self {
            port,
            admin: Https::new(authority.ca_file(), Some(&admin))?,
            authority,
            flags,
            api_server: None,
            _etcd: start_etcd(folder.path(), &etcd)?,
            folder,
        };
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(fs::read(admin.cert_file)?),
            "client-key-data": BASE64_STANDARD.encode(fs::read(admin.key_file)?),
        });
        fs::write(kube.admin_kubeconfig(), kube.kubeconfig(&kube.url(), &user))?;
        kube.resume()?;
        Ok(kube)
    }

    /// Starts several clusters side by side.
    pub fn start_many<const N: usize>() -> Result<[Self; N]> {
        let starts = [(); N].map(|()| thread::spawn(|| Self::start(KubeOptions::default())));
        let started = starts.map(|start| start.join().expect("starting a cluster does not panic"));
        let clusters: Vec<Self> = started.into_iter().collect::<Result<_>>()?;
        clusters.try_into().ok().context("a cluster is missing")
    }

    /// Kills the API server. Its objects stay in etcd.
    pub fn stop(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server again, and returns once it is ready.
    pub fn resume(&mut self) -> Result<()> {
        let mut process = Process::spawn(self.command("kube-apiserver").args(&self.flags))?;
        let answers = |path| {
            self.send("GET", path, &Value::Null)
                .is_ok_and(|(code, _)| code == 200)
        };
        await_ready(&mut process, |_| {
            answers("/readyz") && answers("/api/v1/namespaces/default")
        })?;
        self.api_server = Some(process);
        Ok(())
    }

    /// Starts the controller that signs approved requests, for at most `lifetime` (`30s`, `8h`).
    pub fn signer(&self, lifetime: &str) -> Result<Process> {
        let flags = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
            --controllers=csrsigning --cluster-signing-cert-file=ca.crt \
            --cluster-signing-key-file=ca.key --cluster-signing-duration";
        let mut command = self.command("kube-controller-manager");
        Process::spawn(command.args(flags.split(' ')).arg(lifetime))
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tool(program));
        command.current_dir(&self.folder);
        command
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// The key that signs ServiceAccount tokens.
    pub fn account_key(&self) -> PathBuf {
        self.folder.path().join("accounts.key")
    }

    /// The text of a kubeconfig for `user`, who reaches this cluster at `server`.
    pub fn kubeconfig(&self, server: &str, user: &Value) -> String {
        let ca_file = self.authority.ca_file().display();
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
             contexts:\n- name: test\n  context: {{cluster: test, user: test}}\n\
             clusters:\n- name: test\n  cluster:\n    server: {server}\n    certificate-authority: {ca_file}\n\
             users:\n- name: test\n  user: {user}\n"
        )
    }

    /// Runs `kubectl` as the administrator. `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str, input: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new_in(&self.folder)?;
        fs::write(&file, input)?;
        let mut command = self.command("kubectl");
        command
            .args(["--kubeconfig=kubeconfig", "--cache-dir=cache"])
            .args(arguments.split(' '));
        Process::spawn(command.stdin(File::open(&file)?))?.finish()
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<(u16, String)> {
        let (kind, text) = match method {
            "GET" | "DELETE" => ("application/json", String::new()),
            "PATCH" => ("application/merge-patch+json", body.to_string()),
            _ => ("application/json", body.to_string()),
        };
        self.admin.send(
            method,
            &(self.url() + path),
            &[("content-type", kind)],
            &text,
        )
    }

    /// A request by the administrator, which must succeed. A PATCH is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (status, text) = self.send(method, path, body)?;
        ensure!(status < 300, "{method} {path} gave {status}: {text}");
        Ok(serde_json::from_str(&text)?)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, &Value::Null)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.call("DELETE", path, &Value::Null).map(drop)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.call("POST", collection, object).map(drop)
    }

    pub fn add_namespace(&self, name: &str) -> Result<()> {
        self.create(
            "/api/v1/namespaces",
            &json!({ "metadata": { "name": name } }),
        )
    }

    /// Creates a running pod with the label `app`.
    pub fn add_pod(&self, namespace: &str, name: &str, app: &str, address: &str) -> Result<()> {
        let pod = json!({
            "metadata": { "name": name, "labels": { "app": app } },
            "spec": { "containers": [{ "name": "main", "image": "none" }] },
        });
        self.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod)?;
        self.set_address(namespace, name, address)
    }

    pub fn set_address(&self, namespace: &str, pod: &str, address: &str) -> Result<()> {
        let status = json!({ "phase": "Running", "podIP": address, "podIPs": [{ "ip": address }] });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/status");
        self.call("PATCH", &path, &json!({ "status": status }))
            .map(drop)
    }

    pub fn delete_pod(&self, namespace: &str, name: &str) -> Result<()> {
        self.delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}"))
    }

    /// Creates a NetworkPolicy by which the pods of `app` accept only the `ingress` rules.
    pub fn add_policy(
        &self,
        namespace: &str,
        name: &str,
        app: &str,
        ingress: &Value,
    ) -> Result<()> {
        let spec = json!({ "podSelector": { "matchLabels": { "app": app } }, "ingress": ingress });
        self.create(
            &policies(namespace),
            &json!({ "metadata": { "name": name }, "spec": spec }),
        )
    }

    pub fn delete_policy(&self, namespace: &str, name: &str) -> Result<()> {
        self.delete(&format!("{}/{name}", policies(namespace)))
    }

    /// Installs a CRD that accepts any object, and waits until it is served.
    pub fn add_crd(
        &self,
        group: &str,
        version: &str,
        kind: &str,
        plural: &str,
        scope: &str,
    ) -> Result<()> {
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        let crd = json!({
            "metadata": {
                "name": format!("{plural}.{group}"),
                "annotations": { "api-approved.kubernetes.io": "unapproved, for tests" },
            },
            "spec": {
                "group": group, "scope": scope, "names": { "kind": kind, "plural": plural },
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "schema": { "openAPIV3Schema": schema },
                }],
            },
        });
        self.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &crd,
        )?;
        wait_for(plural, || {
            self.get(&format!("/apis/{group}/{version}/{plural}"))
                .is_ok()
        })
    }

    /// A ServiceAccount's token, good for an hour.
    pub fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.call("POST", &path, &json!({ "spec": {} }))?;
        Ok(answer["status"]["token"]
            .as_str()
            .context("no token")?
            .into())
    }
}

fn policies(namespace: &str) -> String {
    format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
}

fn start_etcd(folder: &Path, url: &str) -> Result<Process> {
    let peer = format!("http://127.0.0.1:{}", free_port()?);
    // Without frequent progress notifications, a consistent read from the API server's cache stalls.
    let flags = format!(
        "--data-dir=etcd --experimental-watch-progress-notify-interval=1s \
         --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
         --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
    );
    let mut command = Command::new(tool("etcd"));
    let mut etcd = Process::spawn(command.args(flags.split(' ')).current_dir(folder))?;
    await_ready(&mut etcd, |etcd| {
        etcd.stderr().contains("ready to serve client requests")
    })?;
    Ok(etcd)
}

/// The reconciler would refuse a loopback address, and ServiceAccount admission would refuse every
/// pod, since no controller makes the default accounts.
fn api_server_flags(port: u16, etcd: &str) -> Vec<String> {
    let flags = format!(
        "--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1 \
         --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
         --disable-admission-plugins=ServiceAccount --authorization-mode=RBAC \
         --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt \
         --service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=accounts.crt \
         --service-account-signing-key-file=accounts.key --service-cluster-ip-range=10.96.0.0/16"
    );
    flags.split(' ').map(String::from).collect()
}
