//! TLS settings from PEM text. There is no way to turn verification off.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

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

/// Whom a client trusts, and who it says it is.
#[derive(Clone, Default, PartialEq)]
pub struct Trust {
    /// In PEM. Without it, the system's authorities are trusted.
    pub authority: Option<String>,
    pub identity: Option<Identity>,
}

impl Trust {
    pub fn anonymous(ca_file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            authority: ca_file.map(secret::read).transpose()?,
            identity: None,
        })
    }

    pub fn client(&self) -> Result<ClientConfig> {
        let authorities = match &self.authority {
            Some(pem) => certificates(pem).context("the certificate authority")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        ensure!(!roots.is_empty(), "no usable certificate authority");
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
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

/// At least one certificate.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = parsed.ok().filter(|found| !found.is_empty());
    found.context("expected a certificate in PEM")
}
