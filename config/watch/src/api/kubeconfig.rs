//! Reads and writes kubeconfig files.
//!
//! A kubeconfig may come from a peer. So it cannot turn off TLS verification, and it can run a
//! program or use a local file as a credential only if the operator allows that.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::prelude::*;
use picket_service::secret;
use picket_service::tls::{ClientTls, Identity};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::exec::Plugin;
use super::login::Login;

/// The extension that marks a user as made by `picket enroll`.
const ENROLLED: &str = "picket.internal/enrolled";

/// The extension of a cluster that is passed to its credential plugin.
const EXEC_CONFIG: &str = "client.authentication.k8s.io/exec";

/// What the operator allows a kubeconfig to do on this machine.
#[derive(Clone, Copy, Default)]
pub struct Permissions {
    pub exec: bool,
    pub files: bool,
}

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

/// Entries that are not selected may be incomplete.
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
    extensions: Option<Vec<Named<Value>>>,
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
    extensions: Option<Vec<Named<Value>>>,
}

pub fn read(path: &Path, context: Option<&str>, permissions: Permissions) -> Result<Login> {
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
        .or(non_empty(file.current_context))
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
    let enrolled = user.extensions.iter().flatten().any(|e| e.name == ENROLLED);
    refuse_unsupported(&cluster, &user)?;
    let own_key = enrolled.then(|| enrolled_key_file(path));
    let own_key = own_key.as_deref().and_then(Path::file_name).map(Path::new);
    check_permissions(&user, own_key, permissions)?;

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
    // As in kubectl, `tokenFile` takes precedence, because the file can rotate.
    let token = match non_empty(user.token_file) {
        Some(file) => Some(secret::read_line(&folder.join(file))?),
        None => non_empty(user.token).map(|token| token.trim().into()),
    };
    ensure!(
        identity.is_some() || token.is_some() || user.exec.is_some(),
        "the user `{}` has no token, certificate or `exec`",
        context.user
    );
    let ca = pem(
        "certificate-authority",
        cluster.certificate_authority_data,
        cluster.certificate_authority,
    )?;
    let plugin = user.exec.map(|plugin| {
        let info = json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "certificate-authority-data": ca.as_ref().map(|pem| BASE64_STANDARD.encode(pem)),
            "config": find(cluster.extensions, "extension", EXEC_CONFIG).ok(),
        });
        plugin.relative_to(folder).with_cluster(info)
    });
    Ok(Login {
        server: cluster.server,
        server_name: non_empty(cluster.tls_server_name),
        tls: ClientTls { ca, identity },
        token,
        plugin,
        enrolled: enrolled.then_some(context.user),
    })
}

fn refuse_unsupported(cluster: &Cluster, user: &User) -> Result<()> {
    ensure!(
        cluster.insecure_skip_tls_verify != Some(true),
        "picket always verifies TLS: replace `insecure-skip-tls-verify` with `certificate-authority`"
    );
    ensure!(
        non_empty(cluster.proxy_url.as_ref()).is_none(),
        "`proxy-url` is not supported"
    );
    ensure!(
        user.auth_provider.is_none(),
        "`auth-provider` is not supported: use `exec`"
    );
    ensure!(
        non_empty(user.r#as.as_ref()).is_none(),
        "impersonation (`as`) is not supported"
    );
    Ok(())
}

/// `own_key` is the key that `picket enroll` created for this kubeconfig, which it may always use.
fn check_permissions(user: &User, own_key: Option<&Path>, allowed: Permissions) -> Result<()> {
    if let Some(plugin) = user.exec.as_ref().filter(|_| !allowed.exec) {
        bail!(
            "it would run the program `{}`: if you trust it, set `allow_exec = true` for this \
             cluster, or give `picket enroll` --allow-exec",
            plugin.command.display()
        );
    }
    let client_key = user.client_key.as_deref();
    for (key, file) in [
        ("tokenFile", user.token_file.as_deref()),
        ("client-certificate", user.client_certificate.as_deref()),
        ("client-key", client_key.filter(|_| client_key != own_key)),
    ] {
        if let Some(file) = non_empty(file).filter(|_| !allowed.files) {
            bail!(
                "its `{key}` would log in to that server with this machine's file {}: if that is \
                 intended, set `allow_files = true` for this cluster, or give `picket enroll` \
                 --allow-files",
                file.display()
            );
        }
    }
    Ok(())
}

/// Where `picket enroll` stores the private key for the kubeconfig at `path`.
pub fn enrolled_key_file(path: &Path) -> PathBuf {
    path.with_added_extension("key")
}

/// Treats an empty string as unset, because tools write one for settings that they omit.
fn non_empty<T: AsRef<Path>>(value: Option<T>) -> Option<T> {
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
    let Some(data) = non_empty(data) else {
        return non_empty(file)
            .map(|file| read_regular_file(&folder.join(file)))
            .transpose();
    };
    let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(Some(text.context("the data is not PEM in base64")?))
}

/// Reading a pipe or a device could block for ever.
fn read_regular_file(path: &Path) -> Result<String> {
    ensure!(
        path.is_file() || !path.exists(),
        "{} is not a regular file",
        path.display()
    );
    secret::read(path)
}

/// The kubeconfig of an enrolled `user` at the server of `login`. It is JSON, which is YAML.
pub fn enrolled(login: &Login, user: &str, certificate: &str, key_file: &str) -> String {
    let ca = login.tls.ca.as_ref();
    let file = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": user,
        "contexts": [{ "name": user, "context": { "cluster": "enrolled", "user": user } }],
        "clusters": [{ "name": "enrolled", "cluster": {
            "server": login.server,
            "tls-server-name": login.server_name,
            "certificate-authority-data": ca.map(|pem| BASE64_STANDARD.encode(pem)),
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
            let login = read(file.path(), Some(context), Permissions::default());
            login.map_or_else(|why| why.to_string(), |login| login.server)
        };
        assert_eq!(server("whole"), "https://a");
        assert_eq!(server("nobody"), "the context `nobody` has no `user`");
        assert_eq!(server("nowhere"), "the cluster `b` has no `server`");
    }
}
