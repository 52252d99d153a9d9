//! An HTTPS client that shares no code with the one under test.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

use super::Identity;
use crate::WAIT_LIMIT;

#[derive(Clone)]
pub struct Https(Agent);

impl Https {
    #[expect(
        deprecated,
        reason = "a second provider would be built into picket too"
    )]
    pub fn new(ca_file: &Path, identity: Option<&Identity>) -> Result<Self> {
        let certificate = |file: &Path| anyhow::Ok(Certificate::from_pem(&fs::read(file)?)?);
        let client = identity.map(|identity| {
            let key = PrivateKey::from_pem(&fs::read(&identity.key_file)?)?;
            anyhow::Ok(ClientCert::new_with_certs(
                &[certificate(&identity.cert_file)?],
                key,
            ))
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .root_certs([certificate(ca_file)?].into());
        let config = Agent::config_builder()
            .tls_config(tls.client_cert(client.transpose()?).build())
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_connections_per_host(10)
            .timeout_global(Some(WAIT_LIMIT));
        Ok(Self(config.build().into()))
    }

    /// The answer's status and whole body.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<(u16, String)> {
        let mut request = Request::builder().method(method).uri(url);
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let mut response = self.0.run(request.body(body)?)?;
        Ok((
            response.status().as_u16(),
            response.body_mut().read_to_string()?,
        ))
    }
}
