//! Connections to NATS, always over verified TLS and with credentials.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::{Client, ConnectOptions};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use picket_model::Nats;

use crate::secret;
use crate::tls::{ClientTls, Identity};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The client closes a connection after a few unanswered pings.
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Reads the files that `settings` names. Call it at start-up to report mistakes early.
pub fn options(settings: &Nats) -> Result<ConnectOptions> {
    settings.check().map_err(|why| anyhow!(why))?;
    let mut tls = ClientTls::anonymous(settings.ca_file.as_deref())?;
    if let (Some(certificate), Some(key)) = (&settings.cert_file, &settings.key_file) {
        tls.identity = Some(Identity::read(certificate, key)?);
    }
    let mut options = ConnectOptions::new()
        .name("picket")
        .require_tls(true)
        .tls_client_config(tls.client()?)
        // Otherwise a server could redirect us, with our password, to a host that the operator did
        // not name.
        .ignore_discovered_servers()
        .connection_timeout(CONNECT_TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .max_reconnects(1);
    if let Some(file) = &settings.credentials_file {
        let parsed = options.credentials(&secret::read(file)?);
        options = parsed.with_context(|| format!("{} is not a .creds file", file.display()))?;
    }
    if let (Some(user), Some(file)) = (&settings.user, &settings.password_file) {
        options = options.user_and_password(user.clone(), secret::read_line(file)?);
    }
    Ok(options)
}

/// Connects to NATS. The client closes if one attempt to reconnect fails. The caller then connects
/// again, which reads rotated credential files.
///
/// The future is boxed so that the client's large state machine is compiled only in this crate.
pub fn connect(settings: &Nats) -> BoxFuture<'_, Result<Client>> {
    async move {
        let connected = options(settings)?.connect(&settings.url).await;
        connected.map_err(|why| anyhow!("cannot connect to {}: {why}", settings.url.join(", ")))
    }
    .boxed()
}
