//! Ed25519 signatures on a [`Head`], with keys as `openssl` writes them.

use std::path::Path;

use anyhow::{Context, Result};
use picket_service::secret;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use super::format::{Head, VERSION};
use crate::metrics::RefusalReason;

const SIGNATURE_LEN: usize = 64;
/// Prefixed to what is signed, so that a signature made for another purpose is not valid here.
const PURPOSE: &[u8] = b"picket revision\0";
/// The DER prefix of an Ed25519 public key (RFC 8410, section 4).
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
        Ok(self.sign_for(PURPOSE, &serde_json::to_vec(head)?))
    }

    /// The signature, then `json`.
    pub fn sign_for(&self, purpose: &[u8], json: &[u8]) -> Vec<u8> {
        let signature = self.0.sign(&[purpose, json].concat());
        [signature.as_ref(), json].concat()
    }
}

/// There are several during a key rotation.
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

    /// Returns what was signed.
    pub fn verify_for<'s>(
        &self,
        purpose: &[u8],
        signed: &'s [u8],
    ) -> Result<&'s [u8], RefusalReason> {
        let (signature, json) =
            (signed.split_at_checked(SIGNATURE_LEN)).ok_or(RefusalReason::Forged)?;
        let message = [purpose, json].concat();
        let verify = |key| UnparsedPublicKey::new(&ED25519, key).verify(&message, signature);
        if !self.0.iter().any(|key| verify(key).is_ok()) {
            return Err(RefusalReason::Forged);
        }
        Ok(json)
    }

    pub fn verify(&self, signed: &[u8], fleet: &str) -> Result<Head, RefusalReason> {
        self.verify_for(PURPOSE, signed)?;
        match parse_unverified(signed) {
            Some(head) if head.fleet == fleet => Ok(head),
            Some(_) => Err(RefusalReason::Replayed),
            None => Err(RefusalReason::Unreadable),
        }
    }
}

/// Parses a head without checking its signature.
pub fn parse_unverified(signed: &[u8]) -> Option<Head> {
    let head: Head = serde_json::from_slice(signed.get(SIGNATURE_LEN..)?).ok()?;
    (head.version == VERSION).then_some(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_that_picket_0_1_0_signed_is_accepted() {
        let key = "eb21ca05f47b57b8f205f3074d3d9ae1c8b980f85f67bc3485f07c55d387e910";
        let signature = "1092d266e0c71df87988dd2d30e3dad1b3fc14222a0192e424e3975434adcfec\
            0eeb2f757443bdcdcaf50c4017cced5f2738411781a601f37eeb274f725b2c0a";
        let json = br#"{"version":1,"fleet":"prod","serial":1798618736651,"revision":"cbecee0d50b0dfd0e099d199","files":["9f17e8e43bed510cfafc99868e2e142ad35715dade1eb77878a02ea6a17c2594"]}"#;
        let signed = [&hex::decode(signature).unwrap()[..], json].concat();
        let keys = PublicKeys(vec![hex::decode(key).unwrap()]);
        let head = keys.verify(&signed, "prod").unwrap();
        assert_eq!(head.revision, "cbecee0d50b0dfd0e099d199");
        assert!(keys.verify(&signed, "test").is_err());
    }
}
