//! Reads and writes kubeconfig files. One may come from a peer, so it cannot turn verification
//! off, and runs a program only if the operator allows it.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::prelude::*;
use picket_service::secret;
use picket_service::tls::{Identity, Trust};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Login;
use super::exec::Plugin;

/// The extension that marks a user as made by `picket enroll`.
const ENROLLED: &str = "picket.internal/enrolled";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(
        alias = "context",
        alias = "cluster",
        alias = "user",
        alias = "extension"
    )]
    entry: Option<T>,
}

/// An entry that is not chosen may be incomplete.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    #[serde(default)]
    server: String,
    tls_server_name: Option<String>,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
    proxy_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    exec: Option<Plugin>,
    auth_provider: Option<IgnoredAny>,
    r#as: Option<String>,
    extensions: Option<Vec<Named<IgnoredAny>>>,
}

pub fn read(path: &Path, context: Option<&str>, allow_exec: bool) -> Result<Login> {
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    let file: File =
        serde_saphyr::from_str_with_options(&secret::read(path)?, options).map_err(|error| {
            anyhow!(
                "{}",
                error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
            )
        })?;
    let only = match file.contexts.as_deref() {
        Some([only]) => Some(only.name.clone()),
        _ => None,
    };
    let chosen = context
        .map(String::from)
        .or(given(file.current_context))
        .or(only);
    let chosen = chosen.context("it has no current context: name one with `context`")?;
    let context = find(file.contexts, "context", &chosen)?;
    ensure!(
        !context.user.is_empty(),
        "the context `{chosen}` has no `user`"
    );
    let cluster = find(file.clusters, "cluster", &context.cluster)?;
    let name = &context.cluster;
    ensure!(
        !cluster.server.is_empty(),
        "the cluster `{name}` has no `server`"
    );
    let user = find(file.users, "user", &context.user)?;
    refuse_unsafe(&cluster, &user, allow_exec)?;

    let folder = path.parent().unwrap_or(Path::new(""));
    let pem = |key: &str, data, file| pem(folder, data, file).context(format!("`{key}`"));
    let certificate = pem(
        "client-certificate",
        user.client_certificate_data,
        user.client_certificate,
    )?;
    let identity = match (
        certificate,
        pem("client-key", user.client_key_data, user.client_key)?,
    ) {
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        (None, None) => None,
        _ => bail!("a client certificate and its key must come together"),
    };
    // As in kubectl, the file wins: it is the one that rotates.
    let token = match given(user.token_file) {
        Some(file) => Some(secret::read_line(&folder.join(file))?),
        None => given(user.token).map(|token| token.trim().into()),
    };
    ensure!(
        identity.is_some() || token.is_some() || user.exec.is_some(),
        "the user `{}` has no token, certificate or `exec`",
        context.user
    );
    let authority = pem(
        "certificate-authority",
        cluster.certificate_authority_data,
        cluster.certificate_authority,
    )?;
    let enrolled = user.extensions.iter().flatten().any(|e| e.name == ENROLLED);
    Ok(Login {
        server: cluster.server,
        server_name: given(cluster.tls_server_name),
        trust: Trust {
            authority,
            identity,
        },
        token,
        plugin: user.exec.map(|plugin| plugin.relative_to(folder)),
        enrolled: enrolled.then_some(context.user),
    })
}

fn refuse_unsafe(cluster: &Cluster, user: &User, allow_exec: bool) -> Result<()> {
    ensure!(
        cluster.insecure_skip_tls_verify != Some(true),
        "picket always verifies TLS: replace `insecure-skip-tls-verify` with `certificate-authority`"
    );
    ensure!(
        given(cluster.proxy_url.as_ref()).is_none(),
        "`proxy-url` is not supported"
    );
    ensure!(
        user.auth_provider.is_none(),
        "`auth-provider` is not supported: use `exec`"
    );
    ensure!(
        given(user.r#as.as_ref()).is_none(),
        "impersonation (`as`) is not supported"
    );
    if let Some(plugin) = user.exec.as_ref().filter(|_| !allow_exec) {
        bail!(
            "it would run the program `{}`: if you trust it, set `allow_exec = true` for this cluster",
            plugin.command.display()
        );
    }
    Ok(())
}

/// Programs write an empty string for a setting that they leave out.
fn given<T: AsRef<Path>>(value: Option<T>) -> Option<T> {
    value.filter(|value| !value.as_ref().as_os_str().is_empty())
}

fn find<T>(entries: Option<Vec<Named<T>>>, what: &str, name: &str) -> Result<T> {
    let found = entries
        .into_iter()
        .flatten()
        .find(|entry| entry.name == name);
    let entry = found.and_then(|found| found.entry);
    entry.with_context(|| format!("it has no {what} named `{name}`"))
}

fn pem(folder: &Path, data: Option<String>, file: Option<PathBuf>) -> Result<Option<String>> {
    let Some(data) = given(data) else {
        return given(file)
            .map(|file| secret::read(&folder.join(file)))
            .transpose();
    };
    let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(Some(text.context("the data is not PEM in base64")?))
}

/// The kubeconfig of an enrolled `user` at the server of `login`. It is JSON, which is YAML.
pub fn enrolled(login: &Login, user: &str, certificate: &str, key_file: &str) -> String {
    let authority = login.trust.authority.as_ref();
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": user,
        "contexts": [{ "name": user, "context": { "cluster": "enrolled", "user": user } }],
        "clusters": [{ "name": "enrolled", "cluster": {
            "server": login.server,
            "tls-server-name": login.server_name,
            "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
        } }],
        "users": [{ "name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key": key_file,
            "extensions": [{ "name": ENROLLED, "extension": {} }],
        } }],
    });
    format!("{file:#}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chosen_entries_must_be_complete() {
        let text = "
contexts:
- {name: whole, context: {cluster: a, user: me}}
- {name: nobody, context: {cluster: a}}
- {name: nowhere, context: {cluster: b, user: me}}
clusters: [{name: a, cluster: {server: 'https://a'}}, {name: b, cluster: {}}]
users: [{name: me, user: {token: t}}]";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let server = |context| {
            let login = read(file.path(), Some(context), false);
            login.map_or_else(|why| why.to_string(), |login| login.server)
        };
        assert_eq!(server("whole"), "https://a");
        assert_eq!(server("nobody"), "the context `nobody` has no `user`");
        assert_eq!(server("nowhere"), "the cluster `b` has no `server`");
    }
}
