//! Where a [`Login`] comes from. It is read again for every request, so its files may rotate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use picket_export::access::check_https;
use picket_model::Name;
use picket_service::secret;
use picket_service::tls::ClientTls;
use serde::{Deserialize, Serialize};

use super::kubeconfig::{self, Permissions};
use super::login::Login;
use crate::oidc::Issuer;

pub enum Source {
    Kubeconfig {
        path: PathBuf,
        context: Option<Name>,
        permissions: Permissions,
    },
    Token {
        server: String,
        ca_file: Option<PathBuf>,
        file: PathBuf,
    },
    /// Our own issuer signs a token for each request.
    Issued {
        server: String,
        ca_file: Option<PathBuf>,
        issuer: Arc<Issuer>,
        audience: Name,
    },
    Anonymous {
        server: String,
        ca_file: Option<PathBuf>,
    },
}

impl Source {
    /// A kubeconfig that the user of the command wrote or chose, and so trusts.
    pub fn trusted_kubeconfig(path: &Path) -> Self {
        Self::Kubeconfig {
            path: path.into(),
            context: None,
            permissions: Permissions {
                exec: true,
                files: true,
            },
        }
    }

    /// The ServiceAccount of the pod that we run in.
    pub fn in_cluster() -> Result<Self> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .context("not in a pod: give --kubeconfig")
        };
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let folder = Path::new("/var/run/secrets/kubernetes.io/serviceaccount");
        Ok(Self::Token {
            server: match host.contains(':') {
                true => format!("https://[{host}]:{port}"),
                false => format!("https://{host}:{port}"),
            },
            ca_file: Some(folder.join("ca.crt")),
            file: folder.join("token"),
        })
    }

    pub fn read(&self) -> Result<Login> {
        let at = |server: &String, ca_file: &Option<PathBuf>, token| {
            anyhow::Ok(Login {
                server: server.clone(),
                tls: ClientTls::anonymous(ca_file.as_deref())?,
                token,
                ..Login::default()
            })
        };
        let login = match self {
            Self::Kubeconfig {
                path,
                context,
                permissions,
            } => kubeconfig::read(path, context.as_deref(), *permissions)
                .with_context(|| format!("the kubeconfig {}", path.display()))?,
            Self::Token {
                server,
                ca_file,
                file,
            } => at(server, ca_file, Some(secret::read_line(file)?))?,
            Self::Issued {
                server,
                ca_file,
                issuer,
                audience,
            } => at(server, ca_file, Some(issuer.token(audience)?))?,
            Self::Anonymous { server, ca_file } => at(server, ca_file, None)?,
        };
        check_https(&login.server).map_err(anyhow::Error::msg)?;
        let mut token = login.token.iter().flat_map(|token| token.bytes());
        ensure!(
            token.all(|byte| byte.is_ascii_graphic()),
            "the token contains a space or a character that is not printable ASCII"
        );
        Ok(login)
    }
}

/// The file that stores a cluster's renewed token or certificate. picket never writes the
/// operator's own files. If the operator puts a new credential in them, it replaces the renewed
/// one.
pub struct RenewalStore(PathBuf);

#[derive(Serialize, Deserialize)]
struct Renewed {
    /// The fingerprint of the configured credential from which renewal started.
    replaces: String,
    credential: String,
}

impl RenewalStore {
    pub fn new(state: &Path, cluster: &str) -> Self {
        Self(state.join(format!("{cluster}.credential")))
    }

    pub fn apply(&self, login: &mut Login) {
        let stored = secret::read(&self.0).ok();
        let renewed = stored.and_then(|text| serde_json::from_str::<Renewed>(&text).ok());
        if let (Some(renewed), Some(configured)) = (renewed, login.renewable())
            && renewed.replaces == secret::fingerprint(&configured)
        {
            *configured = renewed.credential;
        }
    }

    pub fn store(&self, configured: &str, credential: String) -> Result<()> {
        let replaces = secret::fingerprint(configured);
        secret::write(
            &self.0,
            &serde_json::to_string(&Renewed {
                replaces,
                credential,
            })?,
        )
    }
}
