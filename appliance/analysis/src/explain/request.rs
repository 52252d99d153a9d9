//! The request that a question may ask about.

use std::fmt::{self, Display, Formatter};

use picket_model::Field;
use picket_model::text::Plain;
use picket_policy::{HttpRequest, Request};
use serde::Serialize;

/// The field names are its JSON keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "protocol", rename_all = "lowercase")]
pub enum AskedRequest {
    Http {
        method: String,
        /// Without its query.
        path: String,
        host: Option<String>,
        headers: Vec<(String, String)>,
    },
    Tls {
        server_name: Option<String>,
    },
}

impl AskedRequest {
    /// Reads options such as `--method GET` or `--path=/`. Returns `None` if there are none.
    pub(super) fn from_options(words: &[&str]) -> Result<Option<Self>, String> {
        let (mut method, mut path, mut host, mut server_name) = (None, None, None, None);
        let (mut headers, mut rest) = (Vec::new(), words.iter().copied());
        while let Some(word) = rest.next() {
            let (option, value) = (word.split_once('=').or_else(|| Some((word, rest.next()?))))
                .ok_or_else(|| format!("`{word}` needs a value"))?;
            let (slot, value) = match option {
                "--method" => (&mut method, value),
                "--path" => (&mut path, value),
                "--host" => (&mut host, value),
                "--sni" => (&mut server_name, value),
                "--header" => {
                    let (name, value) = (value.split_once(':'))
                        .ok_or_else(|| format!("`{value}`: write a header as NAME:VALUE"))?;
                    if Field::header(name.trim())? != Field::Host {
                        headers.push((name.trim().into(), value.trim().into()));
                        continue;
                    }
                    (&mut host, value)
                }
                _ => {
                    return Err(format!(
                        "`{option}`: use --method, --path, --host, --header or --sni"
                    ));
                }
            };
            if slot.replace(value.trim()).is_some() {
                return Err(format!("`{option}` is given twice"));
            }
        }
        let is_http = method.or(path).or(host).is_some() || !headers.is_empty();
        let target = path.unwrap_or("/");
        match (server_name, is_http) {
            (None, false) => Ok(None),
            (Some(name), false) => Ok(Some(Self::Tls {
                server_name: (!name.is_empty()).then(|| name.into()),
            })),
            (Some(_), true) => Err(
                "TLS hides the method, path, host and headers: ask about either those or --sni"
                    .into(),
            ),
            _ if !target.starts_with('/') && target != "*" => {
                Err(format!("`{target}`: a path starts with `/`"))
            }
            _ => Ok(Some(Self::Http {
                method: method.unwrap_or("GET").to_ascii_uppercase(),
                path: target.split('?').next().unwrap_or(target).into(),
                host: host.map(Into::into),
                headers,
            })),
        }
    }

    pub(super) fn with<T>(&self, visit: impl FnOnce(&Request) -> T) -> T {
        match self {
            Self::Tls { server_name } => visit(&Request::Tls {
                server_name: server_name.as_deref().map(str::as_bytes),
            }),
            Self::Http {
                method,
                path,
                host,
                headers,
            } => {
                let headers = headers
                    .iter()
                    .map(|(name, it)| (name.as_bytes(), it.as_bytes()));
                visit(&Request::Http(HttpRequest {
                    method: method.as_bytes(),
                    path: path.as_bytes(),
                    host: host.as_deref().map(str::as_bytes),
                    headers: &Vec::from_iter(headers),
                }))
            }
        }
    }
}

impl Display for AskedRequest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tls { server_name: None } => f.write_str("TLS without a server name"),
            Self::Tls {
                server_name: Some(name),
            } => write!(f, "TLS for {}", Plain(name)),
            Self::Http {
                method,
                path,
                host,
                headers,
            } => {
                write!(f, "{} {}", Plain(method), Plain(path))?;
                let host = host.iter().map(|host| ("host", host));
                let mut all = host.chain(headers.iter().map(|(name, it)| (&**name, it)));
                all.try_for_each(|(name, it)| write!(f, ", {}: {}", Plain(name), Plain(it)))
            }
        }
    }
}
