//! Client certificates, obtained through a CertificateSigningRequest.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use hyper::StatusCode;
use picket_service::logging::excerpt;
use picket_service::{secret, tls};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::time::Time;

use super::validity::Validity;
use crate::api::Https;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// Kubernetes refuses to issue a shorter one.
const MIN_SECONDS: i64 = 600;
/// The Kubernetes signer backdates a certificate by this much.
const BACKDATING_SECONDS: i64 = 300;

fn parse(pem: &str) -> Result<Certificate> {
    let parsed = Certificate::from_der(&tls::certificates(pem)?[0]);
    parsed.ok().context("the certificate is not X.509")
}

pub fn validity(pem: &str) -> Result<Validity> {
    let certificate = parse(pem)?;
    let validity = certificate.tbs_certificate().validity();
    let unix = |time: Time| time.to_unix_duration().as_secs().cast_signed();
    Ok(Validity {
        start: unix(validity.not_before),
        end: unix(validity.not_after),
    })
}

/// The lifetime to request for a certificate that lasts as long as `last`.
pub fn renewal_seconds(last: Validity) -> i64 {
    (last.seconds() - BACKDATING_SECONDS).clamp(MIN_SECONDS, i32::MAX.into())
}

pub struct SigningRequest<'a> {
    key: KeyPair,
    user: &'a str,
    /// Derived from the request's contents, so that a restart finds the existing request and does
    /// not create a second one.
    name: String,
}

impl<'a> SigningRequest<'a> {
    /// A request for the certificate that follows `predecessor`, which may be empty.
    pub fn new(key: &str, user: &'a str, predecessor: &str) -> Result<Self> {
        let key = KeyPair::from_pem(key)
            .ok()
            .context("the key is not PKCS #8 in PEM")?;
        let asked = [
            key.public_key_raw(),
            user.as_bytes(),
            predecessor.as_bytes(),
        ]
        .concat();
        let name = format!("picket-{}", secret::fingerprint(asked));
        Ok(Self { key, user, name })
    }

    pub fn approval_hint(&self) -> String {
        format!(
            "waiting for the cluster's owner to run: kubectl certificate approve {}",
            self.name
        )
    }

    /// Creates the request if it does not exist. Returns the certificate once it is issued.
    pub async fn submit_and_poll(&self, https: &Https, seconds: i64) -> Result<Option<String>> {
        let name = &self.name;
        let mut response = https.get(&format!("{REQUESTS}/{name}")).await?;
        if response.status == StatusCode::NOT_FOUND {
            response = https.post(REQUESTS, &self.manifest(seconds)?).await?;
        }
        let request: Value = response.json().await?;
        let status = &request["status"];
        for condition in status["conditions"].as_array().into_iter().flatten() {
            if let Some(outcome @ ("Denied" | "Failed")) = condition["type"].as_str() {
                let why = excerpt(condition["message"].as_str().unwrap_or_default());
                bail!("the request {name} is marked {outcome} ({why}): delete it to ask again");
            }
        }
        status["certificate"]
            .as_str()
            .map(|issued| self.accept(issued))
            .transpose()
    }

    fn manifest(&self, seconds: i64) -> Result<Value> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        parameters
            .distinguished_name
            .push(DnType::CommonName, self.user);
        let request = parameters.serialize_request(&self.key)?.pem()?;
        Ok(json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": { "name": self.name },
            "spec": {
                "request": BASE64_STANDARD.encode(request),
                "signerName": "kubernetes.io/kube-apiserver-client",
                "usages": ["digital signature", "client auth"],
                "expirationSeconds": seconds,
            },
        }))
    }

    fn accept(&self, issued: &str) -> Result<String> {
        let pem = String::from_utf8(BASE64_STANDARD.decode(issued)?)?;
        let certificate = parse(&pem)?;
        let key = &certificate
            .tbs_certificate()
            .subject_public_key_info()
            .subject_public_key;
        ensure!(
            key.raw_bytes() == self.key.public_key_raw(),
            "the request {} is for another key than ours: delete it to ask again",
            self.name
        );
        Ok(pem)
    }
}
