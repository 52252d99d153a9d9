//! Where a server is and how we prove ourselves to it. A login is read anew for every request, so
//! any of its files may rotate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use picket_export::access::check_https;
use picket_model::Name;
use picket_service::secret;
use picket_service::tls::Trust;
use serde::{Deserialize, Serialize};

use super::exec::Plugin;
use super::kubeconfig;
use crate::oidc::Issuer;

#[derive(Clone, Default)]
pub struct Login {
    pub server: String,
    /// The name in the server's certificate, if not the host of `server`.
    pub server_name: Option<String>,
    pub trust: Trust,
    pub token: Option<String>,
    pub plugin: Option<Plugin>,
    /// The user whose certificate `picket enroll` obtained. No other certificate is renewed.
    pub enrolled: Option<String>,
}

impl Login {
    /// The part that expires and can be replaced: an enrolled certificate, or else a token.
    pub fn renewable(&mut self) -> Option<&mut String> {
        match (&self.enrolled, &mut self.trust.identity) {
            (Some(_), Some(identity)) => Some(&mut identity.certificate),
            _ => self.token.as_mut(),
        }
    }
}

pub enum Source {
    Kubeconfig {
        path: PathBuf,
        context: Option<Name>,
        allow_exec: bool,
    },
    Token {
        server: String,
        ca_file: Option<PathBuf>,
        file: PathBuf,
    },
    /// A token of our own issuer for each request.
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
    /// A kubeconfig that whoever runs the command chose for themselves, and so may name a plugin.
    pub fn own_kubeconfig(path: &Path) -> Self {
        Self::Kubeconfig {
            path: path.into(),
            context: None,
            allow_exec: true,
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
                trust: Trust::anonymous(ca_file.as_deref())?,
                token,
                ..Login::default()
            })
        };
        let login = match self {
            Self::Kubeconfig {
                path,
                context,
                allow_exec,
            } => kubeconfig::read(path, context.as_deref(), *allow_exec)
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
            "the token holds a space or another character that no token has"
        );
        Ok(login)
    }
}

/// The file that holds a cluster's renewed token or certificate. The operator's own files are never
/// written, and a new credential in them takes over from whatever was renewed before.
pub struct Renewals(PathBuf);

#[derive(Serialize, Deserialize)]
struct Renewed {
    /// The fingerprint of the configured credential that this one descends from.
    replaces: String,
    credential: String,
}

impl Renewals {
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
