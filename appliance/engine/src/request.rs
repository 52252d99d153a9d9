//! What is reported of a denied request. It has no query and no header, since those hold secrets.

use std::fmt::{self, Display, Formatter, Write};

use arrayvec::ArrayVec;
use picket_policy::Request;
use serde::{Deserialize, Serialize};

/// The start of a field, as the client sent it.
#[derive(Clone, Debug, Default)]
struct Excerpt<const N: usize> {
    bytes: ArrayVec<u8, N>,
    is_cut: bool,
}

impl<const N: usize> Excerpt<N> {
    fn of(field: &[u8]) -> Self {
        Self {
            bytes: field.iter().copied().take(N).collect(),
            is_cut: field.len() > N,
        }
    }

    fn text(&self) -> Option<String> {
        let mut text = String::new();
        for &byte in &self.bytes {
            match byte.is_ascii_graphic() {
                true => text.push(byte.into()),
                false => _ = write!(text, "%{byte:02X}"),
            }
        }
        text.extend(self.is_cut.then_some('…'));
        (!text.is_empty()).then_some(text)
    }
}

/// The form that a worker can make without allocating.
#[derive(Clone, Debug, Default)]
pub struct RequestSummary {
    is_tls: bool,
    method: Excerpt<16>,
    /// The host, or the server name.
    name: Excerpt<80>,
    path: Excerpt<160>,
}

impl RequestSummary {
    pub fn of(request: &Request<'_>) -> Self {
        match request {
            Request::Http(http) => Self {
                is_tls: false,
                method: Excerpt::of(http.method),
                name: Excerpt::of(http.host.unwrap_or_default()),
                path: Excerpt::of(http.path),
            },
            Request::Tls { server_name } => Self {
                is_tls: true,
                name: Excerpt::of(server_name.unwrap_or_default()),
                ..Self::default()
            },
        }
    }

    pub fn describe(&self) -> DeniedRequest {
        DeniedRequest {
            method: self.method.text(),
            host: self.name.text().filter(|_| !self.is_tls),
            path: self.path.text(),
            server_name: self.name.text().filter(|_| self.is_tls),
        }
    }
}

/// The form for people and logs. A byte that is not printable ASCII is written as `%XX`, and a field
/// that was cut short ends with `…`. Without a method, it is a ClientHello.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeniedRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
}

impl Display for DeniedRequest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(method) = &self.method else {
            return match &self.server_name {
                Some(name) => write!(f, "TLS for {name}"),
                None => f.write_str("TLS without a server name"),
            };
        };
        f.write_str(method)?;
        (self.path.iter()).try_for_each(|path| write!(f, " {path}"))?;
        (self.host.iter()).try_for_each(|host| write!(f, " (host {host})"))
    }
}
