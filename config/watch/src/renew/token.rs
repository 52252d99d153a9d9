//! ServiceAccount tokens, renewed through TokenRequest.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Validity;
use crate::api::Https;
use crate::clock::UnixTime;
use crate::oidc::unverified_claims;

/// Kubernetes refuses to issue a shorter one.
const MIN_SECONDS: i64 = 600;

/// What a ServiceAccount token that expires says of itself.
#[derive(Deserialize)]
pub struct AccountToken {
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

impl AccountToken {
    pub fn parse(token: &str) -> Option<Self> {
        unverified_claims(token)
    }

    pub(super) fn validity(&self) -> Validity {
        Validity {
            start: self.iat,
            end: self.exp,
        }
    }

    /// The kubelet renews the token of a pod.
    pub fn is_ours_to_renew(&self) -> bool {
        self.owner.pod.is_none()
    }

    /// A token like this one. If deleting a Secret revokes this one, it revokes the next too.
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
            .context("the answer holds no ServiceAccount token")?
            .into())
    }
}
