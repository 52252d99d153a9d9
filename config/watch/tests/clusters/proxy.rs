//! Access through `picket proxy` with one-minute tokens.

use std::fs;

use anyhow::Result;
use picket_lab::servers::{Authority, Https, Kube, KubeOptions, await_ready, free_port};
use picket_lab::{Process, wait_for};
use serde_json::{Value, json};

use crate::api_server::{assert_waited, throttle};
use crate::interceptor::Interceptor;
use crate::isolation::{assert_newest_still_open, silent_clients};
use crate::support::*;

/// A working folder with an issuer, and the address at which a proxy is to listen.
struct Rig {
    dir: Workdir,
    client: Https,
    issuer: String,
    proxy: String,
}

impl Rig {
    fn new() -> Result<Self> {
        let dir = Workdir::new()?;
        let authority = Authority::new(&dir.path(""))?;
        authority.server("server", "127.0.0.1")?;
        let address = || anyhow::Ok(format!("127.0.0.1:{}", free_port()?));
        let client = Https::new(authority.ca_file(), None)?;
        Ok(Self {
            dir,
            client,
            issuer: address()?,
            proxy: address()?,
        })
    }

    fn issuer_url(&self) -> String {
        format!("https://{}/border", self.issuer)
    }

    fn configure(&self, way: &str, rotate_seconds: u32) -> Result<()> {
        let (url, listen) = (self.issuer_url(), &self.issuer);
        self.dir.configure(&format!(
            "{way}\n[issuer]\nurl = '{url}'\nlisten = '{listen}'\ncert_file = 'server.crt'\n\
             key_file = 'server.key'\nrotate_seconds = {rotate_seconds}"
        ))
    }

    /// Starts the proxy on `kubeconfig`, and then the export.
    fn start(&self, kubeconfig: &str, rotate_seconds: u32) -> Result<[Process; 2]> {
        let (issuer, listen) = (self.issuer_url(), &self.proxy);
        let mut proxy = self.dir.spawn(&format!(
            "proxy --cluster west --issuer {issuer} --issuer-ca-file ca.crt --listen {listen} \
             --cert-file server.crt --key-file server.key --kubeconfig {kubeconfig}"
        ))?;
        await_ready(&mut proxy, |proxy| proxy.stderr().contains("listening"))?;
        self.configure(
            &format!("proxy = 'https://{listen}'\nca_file = 'ca.crt'"),
            rotate_seconds,
        )?;
        Ok([proxy, self.dir.watch("")?])
    }

    /// The proxy has an administrator's rights here, so that only its own checks stand in the way.
    fn start_as_admin(&self, kube: &Kube) -> Result<[Process; 2]> {
        self.start(&kube.admin_kubeconfig().display().to_string(), 86_400)
    }

    fn key_id(&self) -> Result<Value> {
        let (_, keys) = self
            .client
            .send("GET", &format!("{}/keys", self.issuer_url()), &[], "")?;
        Ok(serde_json::from_str::<Value>(&keys)?["keys"][0]["kid"].clone())
    }

    fn claims(&self, changes: &Value) -> Value {
        let now = now();
        let mut claims = json!({ "iss": self.issuer_url(), "sub": "picket", "aud": "west", "iat": now, "exp": now + 60 });
        for (name, value) in changes.as_object().unwrap() {
            claims[name] = value.clone();
        }
        claims
    }

    /// A token under the issuer's key, whose claims differ from good ones by `changes`.
    fn token(&self, changes: &Value) -> Result<String> {
        let stored: Value = serde_json::from_str(&self.dir.read("policy/.state/issuer.key")?)?;
        let header = json!({ "alg": "ES256", "kid": self.key_id()? });
        sign(
            stored["pem"].as_str().unwrap(),
            &header,
            &self.claims(changes),
        )
    }

    fn ask(&self, method: &str, target: &str, token: &str) -> Result<(u16, String)> {
        let (url, bearer) = (
            format!("https://{}{target}", self.proxy),
            format!("Bearer {token}"),
        );
        self.client
            .send(method, &url, &[("authorization", &bearer)], "")
    }
}

#[test]
fn the_export_follows_through_the_proxy_while_keys_rotate() -> Result<()> {
    needs_servers!();
    let (kube, rig) = (shared_cluster(), Rig::new()?);
    let tenant = Tenant::new(kube)?;
    let server = Interceptor::start(kube)?;
    throttle(&server, "/pods?limit");
    rig.dir.login(kube, &server.url, "proxy")?;
    let [mut proxy, export] = rig.start("proxy.kubeconfig", 2)?;
    rig.dir.assert_follows(kube, &tenant)?;
    rig.dir.assert_follows_plugin(&tenant)?;
    assert_waited(&server, "/pods?limit");

    let key = rig.key_id()?;
    wait_for("a new key", || {
        rig.key_id().is_ok_and(|current| current != key)
    })?;
    let rotated = now();
    let last_sync = || rig.dir.metric("cluster_last_sync_timestamp_seconds");
    wait_for("a request under the new key", || {
        last_sync() > Some(rotated + 1)
    })?;
    rig.dir.assert_follows(kube, &tenant)?;
    // The random ids in the log can have these digits too.
    let log = export.stderr();
    let mut words = log.split(|c: char| !c.is_ascii_alphanumeric());
    assert!(words.all(|word| word != "401"), "{log}");
    assert_eq!(rig.dir.mode("policy/.state/issuer.key")?, 0o600);

    tenant.isolate(kube)?;
    rig.dir.await_verdict(&tenant, "deny")?;
    assert_eq!(proxy.terminate()?.code(), Some(0));
    rig.dir.await_up(false)?;
    assert_eq!(rig.dir.verdict_on(&tenant), "deny");
    Ok(())
}

#[test]
fn silent_connections_lock_nobody_out_of_the_proxy_or_the_issuer_and_cut_no_watch() -> Result<()> {
    needs_servers!();
    let (kube, rig) = (shared_cluster(), Rig::new()?);
    let (tenant, _running) = (Tenant::new(kube)?, rig.start_as_admin(kube)?);
    rig.dir.await_up(true)?;
    let token = rig.token(&json!({}))?;
    for (address, path) in [
        (&rig.issuer, "/border/keys"),
        (&rig.proxy, "/api/v1/namespaces/default"),
    ] {
        let silent = silent_clients(address)?;
        let client = Https::new(&rig.dir.path("ca.crt"), None)?;
        let (url, bearer) = (
            format!("https://{address}{path}"),
            format!("Bearer {token}"),
        );
        assert_eq!(
            client
                .send("GET", &url, &[("authorization", &bearer)], "")?
                .0,
            200
        );
        assert_newest_still_open(&silent)?;
    }
    rig.dir.assert_follows(kube, &tenant)?;
    assert_eq!(rig.dir.metric("lists_total"), Some(1));
    Ok(())
}

#[test]
fn the_proxy_refuses_every_token_but_a_current_one_for_its_cluster() -> Result<()> {
    needs_servers!();
    let rig = Rig::new()?;
    let _running = rig.start_as_admin(shared_cluster())?;
    let good = rig.token(&json!({}))?;
    assert_eq!(rig.ask("GET", "/api/v1/pods", &good)?.0, 200);

    let (now, kid) = (now(), rig.key_id()?);
    let stranger = |header| {
        sign(
            &rig.dir.read("server.key")?,
            &header,
            &rig.claims(&json!({})),
        )
    };
    for (token, why) in [
        (rig.token(&json!({ "aud": "east" }))?, "another audience"),
        (rig.token(&json!({ "aud": ["west", "east"] }))?, "one `aud`"),
        (
            rig.token(&json!({ "iss": "https://other.example" }))?,
            "another issuer",
        ),
        (
            rig.token(&json!({ "iat": now - 61, "exp": now - 1 }))?,
            "has expired",
        ),
        (
            rig.token(&json!({ "exp": now + 86_400 }))?,
            "longer than 60 seconds",
        ),
        (
            rig.token(&json!({ "iat": now + 86_340, "exp": now + 86_400 }))?,
            "not valid yet",
        ),
        (rig.token(&json!({ "exp": null }))?, "needs"),
        (
            stranger(json!({ "alg": "ES256", "kid": kid }))?,
            "signature is wrong",
        ),
        (
            stranger(json!({ "alg": "ES256", "kid": "other" }))?,
            "does not publish",
        ),
        (
            stranger(json!({ "alg": "none", "kid": kid }))?,
            "not signed with ES256",
        ),
        ("password".into(), "not a JWT"),
    ] {
        let (status, body) = rig.ask("GET", "/api/v1/pods", &token)?;
        assert_eq!(status, 401, "{why}");
        assert_has(&body, why);
    }
    rig.dir.await_up(true)
}

#[test]
fn the_proxy_relays_no_secret_subresource_or_write_and_ends_a_watch_with_its_token() -> Result<()> {
    needs_servers!();
    let (kube, rig) = (shared_cluster(), Rig::new()?);
    let tenant = Tenant::new(kube)?;
    let _running = rig.start_as_admin(kube)?;
    let pod = format!("/api/v1/namespaces/{}/pods/web", tenant.namespace);
    for (method, target, status) in [
        ("GET", "/api/v1/secrets", 403),
        ("GET", "/api/v1/namespaces/picket/secrets?watch=true", 403),
        ("GET", &format!("{pod}/status"), 403),
        ("DELETE", &pod, 403),
        ("POST", "/api/v1/namespaces", 403),
        ("GET", &pod, 200),
    ] {
        assert_eq!(
            rig.ask(method, target, &rig.token(&json!({}))?)?.0,
            status,
            "{method} {target}"
        );
    }

    // The client would give up after a minute, and the server end it after ten.
    let end = now() + 6;
    let brief = rig.token(&json!({ "exp": end }))?;
    let (status, events) = rig.ask("GET", "/api/v1/pods?watch=true&timeoutSeconds=600", &brief)?;
    assert_eq!(status, 200);
    assert_has(&events, "ADDED");
    assert!(now() >= end);
    Ok(())
}

/// Kubernetes' own OpenID Connect client is an independent check of the issuer.
#[test]
fn an_api_server_accepts_the_issuers_tokens_directly() -> Result<()> {
    needs_servers!();
    let rig = Rig::new()?;
    let issuer = json!({ "url": rig.issuer_url(), "audiences": ["west"], "certificateAuthority": rig.dir.read("ca.crt")? });
    let jwt = json!({ "issuer": issuer, "claimMappings": { "username": { "claim": "sub", "prefix": "" } } });
    let config = json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [jwt] });
    rig.dir.write("authentication.json", config.to_string())?;
    let flags = vec![format!(
        "--authentication-config={}",
        rig.dir.path("authentication.json").display()
    )];
    let kube = own_cluster(KubeOptions {
        flags,
        ..KubeOptions::default()
    })?;
    let tenant = Tenant::new(&kube)?;

    fs::copy(kube.authority.ca_file(), rig.dir.path("west.crt"))?;
    rig.configure(
        &format!("proxy = '{}'\nca_file = 'west.crt'", kube.url()),
        86_400,
    )?;
    let _export = rig.dir.watch("")?;
    rig.dir.assert_follows(&kube, &tenant)
}
