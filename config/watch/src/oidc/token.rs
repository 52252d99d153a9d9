//! JSON Web Tokens (RFC 7519) signed with ES256. No other algorithm is accepted, so a token cannot
//! choose how it is verified.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use picket_service::secret;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, KeyPair, UnparsedPublicKey};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::clock::UnixTime;

pub const ALGORITHM: &str = "ES256";
pub const LIFETIME_SECONDS: i64 = 60;
/// How far the issuer's clock may be ahead of ours. There is no such allowance for expiry.
const SKEW_SECONDS: i64 = 10;

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    kid: String,
    #[serde(skip_serializing)]
    crit: Option<IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    /// Exactly one audience, so that one cluster cannot replay a token to another.
    pub aud: String,
    pub iat: UnixTime,
    pub exp: UnixTime,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nbf: Option<UnixTime>,
}

impl Claims {
    pub fn check(&self, issuer: &str, audience: &str, now: UnixTime) -> Result<()> {
        ensure!(self.iss == issuer, "the token is from another issuer");
        ensure!(
            self.aud == audience,
            "the token is for another audience than `{audience}`"
        );
        ensure!(
            self.exp.saturating_sub(self.iat) <= LIFETIME_SECONDS,
            "the token lasts longer than {LIFETIME_SECONDS} seconds"
        );
        ensure!(
            now < self.exp,
            "the token has expired: are both clocks right?"
        );
        ensure!(
            self.iat.max(self.nbf.unwrap_or(self.iat)) <= now + SKEW_SECONDS,
            "the token is not valid yet: are both clocks right?"
        );
        Ok(())
    }
}

/// A public key as RFC 7517 writes it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Jwk {
    pub kid: String,
    kty: String,
    crv: String,
    alg: String,
    r#use: String,
    x: String,
    y: String,
}

#[derive(Serialize, Deserialize)]
pub struct KeySet {
    pub keys: Vec<Jwk>,
}

pub struct SigningKey {
    pair: EcdsaKeyPair,
    pub public: Jwk,
}

impl SigningKey {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let der = rcgen::KeyPair::from_pem(pem)?.serialize_der();
        let algorithm = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, &der, &SystemRandom::new());
        let pair = pair.ok().context("the key is not on the curve P-256")?;
        // An uncompressed point: a tag, then both coordinates.
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let public = Jwk {
            kid: secret::fingerprint(pair.public_key()),
            kty: "EC".into(),
            crv: "P-256".into(),
            alg: ALGORITHM.into(),
            r#use: "sig".into(),
            x: BASE64.encode(x),
            y: BASE64.encode(y),
        };
        Ok(Self { pair, public })
    }

    pub fn sign(&self, claims: &Claims) -> Result<String> {
        let header = Header {
            alg: ALGORITHM.into(),
            kid: self.public.kid.clone(),
            crit: None,
        };
        let signed = format!("{}.{}", encode(&header)?, encode(claims)?);
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes());
        let signature = signature.ok().context("cannot sign a token")?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

/// A token whose signature has not been checked.
pub struct UnverifiedToken<'a> {
    pub key_id: String,
    signed: &'a str,
    signature: &'a str,
}

impl<'a> UnverifiedToken<'a> {
    pub fn parse(token: &'a str) -> Result<Self> {
        let parts = token.rsplit_once('.').zip(part::<Header>(token, 0));
        let ((signed, signature), header) =
            parts.context("the token is not a JWT with a key id")?;
        ensure!(
            header.alg == ALGORITHM,
            "the token is not signed with {ALGORITHM}"
        );
        ensure!(
            header.crit.is_none(),
            "the token needs an extension that picket lacks"
        );
        Ok(Self {
            key_id: header.kid,
            signed,
            signature,
        })
    }

    pub fn verify(&self, key: &Jwk) -> Result<Claims> {
        let check = || {
            let (x, y) = (BASE64.decode(&key.x).ok()?, BASE64.decode(&key.y).ok()?);
            let point = [vec![4], x, y].concat();
            UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, point)
                .verify(self.signed.as_bytes(), &BASE64.decode(self.signature).ok()?)
                .ok()
        };
        check().context("the token's signature is wrong")?;
        part(self.signed, 1).context("the token needs `iss`, `sub`, `iat`, `exp` and one `aud`")
    }
}

/// Reads a token's claims without verifying it. Use this only to schedule the renewal of our own
/// tokens.
pub fn unverified_claims<T: DeserializeOwned>(token: &str) -> Option<T> {
    part(token, 1)
}

fn part<T: DeserializeOwned>(token: &str, index: usize) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(index)?).ok()?).ok()
}

fn encode(value: &impl Serialize) -> Result<String> {
    Ok(BASE64.encode(serde_json::to_vec(value)?))
}
