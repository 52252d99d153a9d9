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
fn a_mistaken_access_method_is_named() -> Result<()> {
    let dir = Workdir::new()?;
    for (settings, expected) in [
        ("", "add west=PATH, or a `kubeconfig`"),
        ("kubeconfig = 'missing'", "missing: No such file"),
        ("kubeconfig = 'a'\nmax_stale = 60", "such as \"1h\""),
        ("kubeconfig = 'a'\nmax_stale = '1s'", "at least 5s"),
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
        dir.configure(settings)?;
        let stderr = dir.failure(&format!("{EXPORT} --watch"))?;
        assert_has(&stderr, expected);
        assert!(!stderr.contains("hunter2"));
    }
    Ok(())
}

#[test]
fn an_unsafe_or_broken_kubeconfig_is_refused_without_quoting_its_secrets() -> Result<()> {
    let dir = Workdir::new()?;
    dir.configure("kubeconfig = 'kubeconfig'")?;
    dir.write("secret", "hunter2")?;
    // Should a guard fail, the request goes to a port of this test's own.
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let server = format!("server: 'https://{}'", listener.local_addr()?);
    for (cluster, user, expected) in [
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
            "tokenFile: secret",
            "its `tokenFile` would log in to that server with this machine's file secret",
        ),
        (
            server.clone(),
            "client-certificate: secret, client-key-data: YQ==",
            "set `allow_files = true`",
        ),
        (
            server.clone(),
            "client-certificate-data: YQ==, client-key: kubeconfig.key",
            "its `client-key` would",
        ),
        (
            server.clone(),
            "client-certificate-data: YQ==, client-key: secret, extensions: [{name: picket.internal/enrolled, extension: {}}]",
            "its `client-key` would",
        ),
        (
            format!("{server}, certificate-authority: /dev/null"),
            "token: hunter2",
            "is not a regular file",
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
        dir.write("kubeconfig", format!(
            "contexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
             clusters: [{{name: a, cluster: {{{cluster}}}}}]\nusers: [{{name: a, user: {{{user}}}}}]\n"
        ))?;
        let stderr = dir.failure(EXPORT)?;
        assert_has(&stderr, expected);
        assert!(!stderr.contains("hunter2"), "{stderr}");
    }
    Ok(())
}
