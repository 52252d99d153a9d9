//! Clusters with the shipped manifests applied, and a folder to run picket in.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use picket_export::Kind;
use picket_lab::servers::{FaultProxy, Kube, KubeOptions, free_port};
use picket_lab::{Process, built_picket, wait_for};
use picket_model::store::Listing;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::interceptor::Interceptor;

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
pub const POD_RANGE: &str = "pod_cidrs = ['10.1.0.0/16']\n";
pub static PICKET: LazyLock<PathBuf> = LazyLock::new(|| built_picket().unwrap());

/// Leaves the test early unless the Kubernetes programs, and those named, are installed.
macro_rules! needs_servers {
    ($($more:literal),*) => {
        for program in picket_lab::servers::Kube::PROGRAMS.into_iter().chain([$($more),*]) {
            picket_lab::needs!(&picket_lab::servers::tool(program));
        }
    };
}

/// A cluster for one test alone.
pub fn own_cluster(options: KubeOptions) -> Result<Kube> {
    let kube = Kube::start(options)?;
    install(&kube)?;
    Ok(kube)
}

pub fn install(kube: &Kube) -> Result<()> {
    let files = ["reader", "token", "certificate", "proxy", "agent"];
    let files = files.map(|name| fs::read_to_string(format!("{DEPLOY}/kubernetes/{name}.yaml")));
    let text = files
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .join("---\n");
    let apply = "apply --server-side --validate=strict --warnings-as-errors -f -";
    kube.kubectl(apply, &text).map(drop)
}

/// Installs a CRD without a schema for each kind that picket reads in `group`.
pub fn add_crds(kube: &Kube, group: &str) -> Result<()> {
    for kind in Kind::ALL.iter().filter(|kind| kind.group() == group) {
        let scope = format!("{:?}", kind.scope());
        kube.add_crd(
            group,
            kind.versions()[0],
            kind.name(),
            kind.plural(),
            &scope,
        )?;
    }
    Ok(())
}

/// The cluster of the tests that keep to a namespace of their own. It ends with the process.
pub fn shared_cluster() -> &'static Kube {
    static SHARED: LazyLock<Kube> = LazyLock::new(|| {
        let parent = empty_folder("shared-cluster");
        // The server presents these certificates only to clients that ask for their names.
        let flags = [
            ("current.test", 2090, ",misnamed.test"),
            ("expired.test", 2001, ""),
        ];
        let flags = flags.map(|(name, last_year, other_names)| {
            let (certificate, key) = (self_signed(name), parent.join(name));
            write_self_signed(name, last_year, &certificate, &key).unwrap();
            let (certificate, key) = (certificate.display(), key.display());
            format!("--tls-sni-cert-key={certificate},{key}:{name}{other_names}")
        });
        let (parent, flags) = (Some(parent), flags.into());
        let kube = own_cluster(KubeOptions { parent, flags }).unwrap();
        add_crds(&kube, "cilium.io").unwrap();
        kube
    });
    &SHARED
}

/// A second shared cluster, which forgets old resourceVersions within seconds.
pub fn compacting_cluster() -> &'static Kube {
    static COMPACTING: LazyLock<Kube> = LazyLock::new(|| {
        let flags = ["--watch-cache=false", "--etcd-compaction-interval=1s"];
        own_cluster(KubeOptions {
            parent: Some(empty_folder("compacting-cluster")),
            flags: flags.map(String::from).into(),
        })
        .unwrap()
    });
    &COMPACTING
}

/// A static is never dropped, so each run clears the last run's files.
fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The file of the shared cluster's self-signed certificate for `name`.
pub fn self_signed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("shared-cluster/{name}.crt"))
}

/// It is marked as a CA, as those of `openssl req -x509` are.
fn write_self_signed(name: &str, last_year: i32, certificate: &Path, key: &Path) -> Result<()> {
    let mut parameters = rcgen::CertificateParams::new([name.to_owned()])?;
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    parameters.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    fs::write(certificate, parameters.self_signed(&pair)?.pem())?;
    Ok(fs::write(key, pair.serialize_pem())?)
}

/// A namespace with the pods `web` and `db`, in an address range that no other test uses.
pub struct Tenant {
    pub namespace: String,
    number: u8,
}

impl Tenant {
    pub fn new(kube: &Kube) -> Result<Self> {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let tenant = Self {
            namespace: format!("tenant-{number}"),
            number,
        };
        kube.add_namespace(&tenant.namespace)?;
        kube.add_pod(&tenant.namespace, "web", "web", &tenant.address(1))?;
        kube.add_pod(&tenant.namespace, "db", "db", &tenant.address(2))?;
        Ok(tenant)
    }

    pub fn address(&self, host: u8) -> String {
        format!("10.1.{}.{host}", self.number)
    }

    /// Lets nothing reach `db`.
    pub fn isolate(&self, kube: &Kube) -> Result<()> {
        kube.add_policy(&self.namespace, "isolate", "db", &json!([]))
    }

    /// Like [`Self::isolate`], by a CiliumNetworkPolicy. Returns that object's path.
    pub fn isolate_with_cilium(&self, kube: &Kube) -> Result<String> {
        let namespace = &self.namespace;
        let policies = format!("/apis/cilium.io/v2/namespaces/{namespace}/ciliumnetworkpolicies");
        let policy = json!({
            "apiVersion": "cilium.io/v2", "kind": "CiliumNetworkPolicy",
            "metadata": { "name": "isolate" },
            "spec": { "endpointSelector": { "matchLabels": { "app": "db" } }, "ingress": [{}] },
        });
        kube.create(&policies, &policy)?;
        Ok(policies + "/isolate")
    }

    pub fn release(&self, kube: &Kube) -> Result<()> {
        kube.delete_policy(&self.namespace, "isolate")
    }
}

/// A folder that holds `clusters.toml` and the export, `policy`.
pub struct Workdir {
    folder: TempDir,
    pub metrics: u16,
}

impl Workdir {
    pub fn new() -> Result<Self> {
        Ok(Self {
            folder: TempDir::new()?,
            metrics: free_port()?,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.path(name), text)?)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.path(name)).context(name.to_owned())
    }

    /// The revision in `folder`.
    pub fn listing(&self, folder: &str) -> Result<Listing> {
        Ok(Listing::read(&self.path(folder))?)
    }

    pub fn mode(&self, name: &str) -> Result<u32> {
        Ok(fs::metadata(self.path(name))?.permissions().mode() & 0o777)
    }

    /// Writes `ACCOUNT.kubeconfig`, with a token of that ServiceAccount.
    pub fn login(&self, kube: &Kube, server: &str, account: &str) -> Result<()> {
        let user = json!({ "token": kube.token("picket", account)? });
        self.write(
            &format!("{account}.kubeconfig"),
            kube.kubeconfig(server, &user),
        )
    }

    /// Writes `clusters.toml`: the cluster `west` with the tenants' pod range, and then `rest`.
    pub fn configure(&self, rest: &str) -> Result<()> {
        let metrics = format!("[metrics]\nlisten = '127.0.0.1:{}'", self.metrics);
        self.write(
            "clusters.toml",
            format!("{metrics}\n[[cluster]]\nname = 'west'\n{POD_RANGE}{rest}"),
        )
    }

    pub fn remove_pod_range(&self) -> Result<()> {
        self.write(
            "clusters.toml",
            self.read("clusters.toml")?.replace(POD_RANGE, ""),
        )
    }

    /// A working folder that reaches `kube` as `west`, by the shipped ServiceAccount.
    pub fn following(kube: &Kube) -> Result<Self> {
        let dir = Self::new()?;
        dir.login(kube, &kube.url(), "box")?;
        dir.configure("kubeconfig = 'box.kubeconfig'")?;
        Ok(dir)
    }

    /// As [`following`](Self::following), over a link that the proxy can silence.
    pub fn following_through_fault_proxy(kube: &Kube) -> Result<(Self, FaultProxy)> {
        let (dir, fault_proxy) = (Self::following(kube)?, FaultProxy::new(kube.port)?);
        dir.login(
            kube,
            &format!("https://127.0.0.1:{}", fault_proxy.port),
            "box",
        )?;
        Ok((dir, fault_proxy))
    }

    /// As [`following`](Self::following), through a relay that the test can make misbehave.
    pub fn intercepted(kube: &Kube) -> Result<(Self, Arc<Interceptor>)> {
        let (dir, interceptor) = (Self::following(kube)?, Interceptor::start(kube)?);
        dir.login(kube, &interceptor.url, "box")?;
        Ok((dir, interceptor))
    }

    /// `arguments` are split at white space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&*PICKET);
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder);
        command
    }

    pub fn spawn(&self, arguments: &str) -> Result<Process> {
        Process::spawn(&mut self.command(arguments))
    }

    /// What a command that must exit with status 2 says.
    pub fn failure(&self, arguments: &str) -> Result<String> {
        let mut process = self.spawn(arguments)?;
        assert_eq!(process.wait()?.code(), Some(2), "{}", process.stderr());
        Ok(process.stderr())
    }

    /// Starts the watching export, and waits for its first revision.
    pub fn watch(&self, more_arguments: &str) -> Result<Process> {
        Self::await_first_revision(self.spawn(&format!("{EXPORT} --watch {more_arguments}"))?)
    }

    /// Like [`watch`](Self::watch), for a shell script in which `$0` is picket.
    pub fn watch_through_shell(&self, script: &str) -> Result<Process> {
        let mut shell = Command::new("bash");
        shell.args(["-c", script]).arg(&*PICKET);
        Self::await_first_revision(Process::spawn(shell.current_dir(&self.folder))?)
    }

    fn await_first_revision(mut process: Process) -> Result<Process> {
        picket_lab::servers::await_ready(&mut process, |p| {
            p.stderr().contains("watching for changes")
        })?;
        Ok(process)
    }

    /// `allow` or `deny`, or else the error.
    pub fn verdict(&self, source: &str, destination: &str) -> String {
        let question = format!("explain --policy policy --json {source} {destination} tcp/80");
        let output = self.command(&question).output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let error = String::from_utf8_lossy(&output.stderr);
        answer["verdict"].as_str().unwrap_or(&error).into()
    }

    /// The verdict on the tenant's `web` opening a connection to its `db`.
    pub fn verdict_on(&self, tenant: &Tenant) -> String {
        let pod = |name| format!("west/{}/{name}", tenant.namespace);
        self.verdict(&pod("web"), &pod("db"))
    }

    pub fn await_verdict(&self, tenant: &Tenant, verdict: &str) -> Result<()> {
        wait_for(verdict, || self.verdict_on(tenant) == verdict)
            .with_context(|| self.verdict_on(tenant))
    }

    /// Checks that a new policy arrives, and that its deletion does.
    pub fn assert_follows(&self, kube: &Kube, tenant: &Tenant) -> Result<()> {
        self.await_verdict(tenant, "allow")?;
        tenant.isolate(kube)?;
        self.await_verdict(tenant, "deny")?;
        tenant.release(kube)?;
        self.await_verdict(tenant, "allow")
    }

    /// Like [`Self::assert_follows`], for a plugin's policy in the shared cluster.
    pub fn assert_follows_plugin(&self, tenant: &Tenant) -> Result<()> {
        let policy = tenant.isolate_with_cilium(shared_cluster())?;
        self.await_verdict(tenant, "deny")?;
        shared_cluster().delete(&policy)?;
        self.await_verdict(tenant, "allow")
    }

    pub fn page(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.metrics))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response)
    }

    /// The value of `picket_export_NAME` for the cluster `west`.
    pub fn metric(&self, name: &str) -> Option<i64> {
        self.series(&format!("picket_export_{name}{{cluster=\"west\"}}"))
    }

    pub fn series(&self, series: &str) -> Option<i64> {
        let page = self.page("/metrics").ok()?;
        page.lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    pub fn await_up(&self, up: bool) -> Result<()> {
        wait_for(&format!("up to be {up}"), || {
            self.metric("cluster_up") == Some(up.into())
        })
    }
}

pub const EXPORT: &str = "export --config clusters.toml --out policy";

/// Waits until `process` has logged `text`.
pub fn await_log(process: &Process, text: &str) -> Result<()> {
    wait_for(text, || process.stderr().contains(text)).with_context(|| process.stderr())
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A JWT signed with the P-256 key in `pem`.
pub fn sign(pem: &str, header: &Value, claims: &Value) -> Result<String> {
    let (der, random) = (
        rcgen::KeyPair::from_pem(pem)?.serialize_der(),
        SystemRandom::new(),
    );
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der, &random);
    let signed = [header, claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    let signature = key.unwrap().sign(&random, signed.as_bytes()).unwrap();
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

/// A manifest of one running pod, `default/NAME`.
pub fn pod_manifest(name: &str, address: &str) -> String {
    format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\nstatus: {{podIP: {address}}}\n")
}

/// A manifest that lets nothing into the namespace `default`.
pub const DENY_ALL: &str = "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n\
    metadata: {name: deny-all}\nspec: {podSelector: {}}\n";
