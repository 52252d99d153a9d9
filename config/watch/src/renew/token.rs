//! ServiceAccount tokens, renewed through TokenRequest.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::validity::Validity;
use crate::api::Https;
use crate::clock::UnixTime;
use crate::oidc::token::unverified_claims;

/// Kubernetes refuses to issue a shorter one.
const MIN_SECONDS: i64 = 600;

/// The claims of a ServiceAccount token that expires.
#[derive(Deserialize)]
pub struct ServiceAccountToken {
    iat: UnixTime,
    exp: UnixTime,
    #[serde(rename = "kubernetes.io")]
    owner: Owner,
}

#[derive(Deserialize)]
struct Owner {
    namespace: String,
    serviceaccount: Account,
    pod: Option<IgnoredAny>,
    secret: Option<Value>,
}

#[derive(Deserialize)]
struct Account {
    name: String,
}

impl ServiceAccountToken {
    pub fn parse(token: &str) -> Option<Self> {
        unverified_claims(token)
    }

    pub fn validity(&self) -> Validity {
        Validity {
            start: self.iat,
            end: self.exp,
        }
    }

    /// The kubelet renews such a token, so picket does not.
    pub fn is_bound_to_pod(&self) -> bool {
        self.owner.pod.is_some()
    }

    /// Requests a token with the same lifetime. If this one is bound to a Secret, so is the new
    /// one.
    pub async fn renew(&self, https: &Https) -> Result<String> {
        let Owner {
            namespace,
            serviceaccount: Account { name },
            secret,
            ..
        } = &self.owner;
        let bound = secret.as_ref().map(|secret| {
            json!({ "apiVersion": "v1", "kind": "Secret", "name": secret["name"], "uid": secret["uid"] })
        });
        let seconds = self.validity().seconds().max(MIN_SECONDS);
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest",
            "spec": { "expirationSeconds": seconds, "boundObjectRef": bound },
        });
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let answer: Value = https.post(&path, &request).await?.json().await?;
        let token = answer["status"]["token"].as_str();
        let token = token.filter(|token| Self::parse(token).is_some());
        Ok(token
            .context("the response holds no ServiceAccount token")?
            .into())
    }
}
