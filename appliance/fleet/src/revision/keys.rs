//! Ed25519 signatures on a [`Head`], with keys as `openssl` writes them.

use std::path::Path;

use anyhow::{Context, Result};
use picket_service::secret;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use super::{Head, VERSION};
use crate::metrics::Refusal;

const SIGNATURE_LEN: usize = 64;
/// Keeps a signature made for anything else from passing for one of these.
const PURPOSE: &[u8] = b"picket revision\0";
/// What comes before the key itself (RFC 8410, 4).
const PUBLIC_KEY_START: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

pub struct PrivateKey(Ed25519KeyPair);

impl PrivateKey {
    pub fn read(path: &Path) -> Result<Self> {
        // The parser's own message may quote the key.
        let key = PrivatePkcs8KeyDer::from_pem_slice(secret::read(path)?.as_bytes()).ok();
        let parse = |key: PrivatePkcs8KeyDer| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(key.secret_pkcs8_der()).ok()
        };
        key.and_then(parse).map(Self).with_context(|| {
            format!(
                "{} is not an Ed25519 private key: make one with `openssl genpkey -algorithm ed25519`",
                path.display()
            )
        })
    }

    pub fn public(&self) -> PublicKeys {
        PublicKeys(vec![self.0.public_key().as_ref().to_vec()])
    }

    /// The signature, then the head as JSON.
    pub fn sign(&self, head: &Head) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(head)?;
        let signature = self.0.sign(&[PURPOSE, &json].concat());
        Ok([signature.as_ref(), &json].concat())
    }
}

/// Several, while one replaces another.
pub struct PublicKeys(Vec<Vec<u8>>);

impl PublicKeys {
    pub fn read(path: &Path) -> Result<Self> {
        let text = secret::read(path)?;
        let keys: Option<Vec<_>> = SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes())
            .map(|key| Some(key.ok()?.strip_prefix(PUBLIC_KEY_START)?.to_vec()))
            .collect();
        let keys = keys.filter(|keys| !keys.is_empty());
        keys.map(Self).with_context(|| {
            format!(
                "{} must hold Ed25519 public keys, as from `openssl pkey -in PRIVATE_KEY -pubout`",
                path.display()
            )
        })
    }

    pub fn verify(&self, signed: &[u8], fleet: &str) -> Result<Head, Refusal> {
        let (signature, json) = (signed.split_at_checked(SIGNATURE_LEN)).ok_or(Refusal::Forged)?;
        let message = [PURPOSE, json].concat();
        let verify = |key| UnparsedPublicKey::new(&ED25519, key).verify(&message, signature);
        if !self.0.iter().any(|key| verify(key).is_ok()) {
            return Err(Refusal::Forged);
        }
        match unverified(signed) {
            Some(head) if head.fleet == fleet => Ok(head),
            Some(_) => Err(Refusal::Replayed),
            None => Err(Refusal::Unreadable),
        }
    }
}

/// What a signed head says, whoever signed it.
pub fn unverified(signed: &[u8]) -> Option<Head> {
    let head: Head = serde_json::from_slice(signed.get(SIGNATURE_LEN..)?).ok()?;
    (head.version == VERSION).then_some(head)
}
