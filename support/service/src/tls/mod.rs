//! TLS settings from PEM text. There is no way to turn verification off.

mod verifier;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use self::verifier::Verifier;
use crate::secret;

/// A certificate chain and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        Ok(Self {
            certificate: secret::read(certificate)?,
            key: secret::read(key)?,
        })
    }

    fn resolver(&self) -> Result<Arc<SingleCertAndKey>> {
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok();
        let key = key.context("the key is not an unencrypted private key in PEM")?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key)?;
        // The checked constructor refuses the version 1 certificates that `openssl x509` makes,
        // which Kubernetes accepts from a client.
        let certified = CertifiedKey::new(certificates(&self.certificate)?, key);
        Ok(Arc::new(certified.into()))
    }

    pub fn server(&self) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        Ok(builder.with_cert_resolver(self.resolver()?))
    }
}

/// A client's trusted certificate authorities, and its own certificate if it has one.
#[derive(Clone, Default, PartialEq)]
pub struct ClientTls {
    /// In PEM. If it is missing, the system's certificate authorities are trusted.
    pub ca: Option<String>,
    pub identity: Option<Identity>,
}

impl ClientTls {
    pub fn anonymous(ca_file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            ca: ca_file.map(secret::read).transpose()?,
            identity: None,
        })
    }

    pub fn client(&self) -> Result<ClientConfig> {
        let authorities = match &self.ca {
            Some(pem) => certificates(pem).context("the certificate authority")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        ensure!(!roots.is_empty(), "no usable certificate authority");
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        let verifier = Verifier {
            standard: standard.build()?,
            trusted: authorities,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity.resolver()?),
            None => builder.with_no_client_auth(),
        })
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Parses PEM text that holds at least one certificate.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = parsed.ok().filter(|found| !found.is_empty());
    found.context("expected a certificate in PEM")
}
