//! A throwaway certificate authority.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};

/// The files of a certificate and its key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Identity {
    fn write(stem: &Path, certificate: &rcgen::Certificate, key: &KeyPair) -> Result<Self> {
        let [cert_file, key_file] = ["crt", "key"].map(|end| stem.with_added_extension(end));
        fs::write(&cert_file, certificate.pem())?;
        fs::write(&key_file, key.serialize_pem())?;
        Ok(Self {
            cert_file,
            key_file,
        })
    }
}

pub struct Authority {
    pub identity: Identity,
    folder: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Writes `ca.crt` and `ca.key` into `folder`.
    pub fn new(folder: &Path) -> Result<Self> {
        let (mut parameters, key) = (
            named("test authority", &[])?,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        );
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self {
            identity: Identity::write(&folder.join("ca"), &parameters.self_signed(&key)?, &key)?,
            folder: folder.into(),
            issuer: Issuer::new(parameters, key),
        })
    }

    pub fn ca_file(&self) -> &Path {
        &self.identity.cert_file
    }

    /// Writes `NAME.crt` and `NAME.key`, for a server at `host`.
    pub fn server(&self, name: &str, host: &str) -> Result<Identity> {
        self.issue(name, &named(name, &[host])?)
    }

    /// Writes `NAME.crt` and `NAME.key`, for the user `name` in `group`.
    pub fn client(&self, name: &str, group: &str) -> Result<Identity> {
        let mut parameters = named(name, &[])?;
        parameters
            .distinguished_name
            .push(DnType::OrganizationName, group);
        self.issue(name, &parameters)
    }

    fn issue(&self, name: &str, parameters: &CertificateParams) -> Result<Identity> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Identity::write(
            &self.folder.join(name),
            &parameters.signed_by(&key, &self.issuer)?,
            &key,
        )
    }
}

fn named(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}
