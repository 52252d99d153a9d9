//! Mistakes in `clusters.toml` and in kubeconfigs, which are found before anything is sent.

use anyhow::Result;

use crate::support::*;

#[test]
fn the_example_loads() -> Result<()> {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/clusters.toml");
    let config = picket_export::Config::load(example.as_ref())?;
    assert_eq!(config.clusters.iter().filter_map(|c| c.access()).count(), 2);
    Ok(())
}

#[test]
fn a_mistaken_way_in_is_named() -> Result<()> {
    let site = Site::new()?;
    for (settings, complaint) in [
        ("", "add west=PATH, or a `kubeconfig`"),
        ("kubeconfig = 'missing'", "missing: No such file"),
        ("kube_config = 'a'", "did you mean `kubeconfig`"),
        (
            "kubeconfig = 'a'\nserver = 'https://127.0.0.1'\ntoken_file = 't'",
            "keep one of",
        ),
        (
            "server = 'https://127.0.0.1'",
            "`server` and `token_file` go together",
        ),
        (
            "server = 'http://127.0.0.1'\ntoken_file = 't'",
            "must start with https://",
        ),
        ("proxy = 'https://127.0.0.1'", "needs an [issuer]"),
        (
            "nats = { url = 'tls://127.0.0.1' }",
            "NATS needs credentials",
        ),
        (
            "nats = { url = 'tls://box:hunter2@127.0.0.1' }",
            "take the credentials out",
        ),
        (
            "kubeconfig = 'a'\n[[cluster]]\nname = '../x'",
            "a name is 1 to 100 letters",
        ),
    ] {
        site.configure(settings)?;
        let said = site.refusal(&format!("{EXPORT} --watch"))?;
        assert_has(&said, complaint);
        assert!(!said.contains("hunter2"));
    }
    Ok(())
}

#[test]
fn an_unsafe_or_broken_kubeconfig_is_refused_without_quoting_its_secrets() -> Result<()> {
    let site = Site::new()?;
    site.configure("kubeconfig = 'kubeconfig'")?;
    // Should a guard fail, the request goes to a port of this test's own.
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let server = format!("server: 'https://{}'", listener.local_addr()?);
    for (cluster, user, complaint) in [
        (
            format!("{server}, insecure-skip-tls-verify: true"),
            "token: hunter2",
            "always verifies TLS",
        ),
        (
            server.replace("https", "http"),
            "token: hunter2",
            "must start with https://",
        ),
        (
            server.clone(),
            "auth-provider: {name: gcp}",
            "`auth-provider` is not supported",
        ),
        (
            server.clone(),
            "tokenFile: kubeconfig",
            "must hold a single line",
        ),
        (
            server.clone(),
            "client-key-data: aHVudGVyMg==",
            "must come together",
        ),
        (
            server.clone(),
            "username: a, password: hunter2",
            "has no token",
        ),
        (server.clone(), "token: 'hunter2", "the kubeconfig"),
    ] {
        site.write("kubeconfig", format!(
            "contexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
             clusters: [{{name: a, cluster: {{{cluster}}}}}]\nusers: [{{name: a, user: {{{user}}}}}]\n"
        ))?;
        let said = site.refusal(EXPORT)?;
        assert_has(&said, complaint);
        assert!(!said.contains("hunter2"), "{said}");
    }
    Ok(())
}
