//! Files that hold keys, tokens and passwords. Only their owner may read the ones that we write.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use picket_model::{store, text};

/// Larger than any certificate bundle, or a kubeconfig with thousands of clusters.
const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<String> {
    Ok(text::read(path, MAX_BYTES)?)
}

/// Reads a token or password, without the white space that editors and shells leave around it.
pub fn read_line(path: &Path) -> Result<String> {
    let (text, shown) = (read(path)?, path.display());
    let line = text.trim();
    ensure!(!line.is_empty(), "{shown} is empty");
    ensure!(!line.contains('\n'), "{shown} must hold a single line");
    Ok(line.into())
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    store::replace_file(path, text.as_bytes(), 0o600)
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}", path.display()))
}

/// A new private key on the curve P-256, in PEM.
pub fn new_key() -> Result<String> {
    Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem())
}

/// Identifies a secret without revealing it: 24 hexadecimal digits of its SHA-256.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    hex::encode(&digest.as_ref()[..12])
}

/// 128 random bits in hexadecimal.
pub fn random_name() -> Result<String> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let bytes = random
        .ok()
        .context("cannot get random numbers from the system")?;
    Ok(hex::encode(bytes.expose()))
}
