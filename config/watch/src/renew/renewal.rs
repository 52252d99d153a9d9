//! Renews a cluster's credential in the background.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use picket_model::Name;
use picket_service::logging::RepeatedError;
use prometheus::IntGaugeVec;

use super::certificate::{self, SigningRequest};
use super::token::ServiceAccountToken;
use crate::api::{Https, Login};
use crate::clock::UnixTime;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Renews a cluster's ServiceAccount token or enrolled certificate whenever that is due.
pub async fn keep_renewing(cluster: Name, https: Arc<Https>, expiry: IntGaugeVec) -> Infallible {
    let mut last_error = RepeatedError::default();
    loop {
        let record_expiry = |end| expiry.with_label_values(&[&cluster]).set(end);
        match renew_if_due(&https, record_expiry).await {
            Ok(renewed) => {
                last_error.clear();
                if renewed {
                    log::info!("{cluster}: renewed the credential");
                }
            }
            Err(why) => {
                last_error.report(format!("{cluster}: cannot renew the credential: {why:#}"))
            }
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

async fn renew_if_due(https: &Https, record_expiry: impl Fn(UnixTime)) -> Result<bool> {
    let mut login = https.source.read()?;
    let (Some(renewals), Some(configured)) = (&https.renewals, login.renewable().cloned()) else {
        if let Some(identity) = &login.tls.identity {
            record_expiry(certificate::validity(&identity.certificate)?.end);
        }
        return Ok(false);
    };
    renewals.apply(&mut login);
    let Some(next_credential) = next_credential(https, &login, record_expiry).await? else {
        return Ok(false);
    };
    renewals.store(&configured, next_credential)?;
    Ok(true)
}

/// The next credential, if it is time for one.
async fn next_credential(
    https: &Https,
    login: &Login,
    record_expiry: impl Fn(UnixTime),
) -> Result<Option<String>> {
    if let (Some(user), Some(identity)) = (&login.enrolled, &login.tls.identity) {
        let validity = certificate::validity(&identity.certificate)?;
        record_expiry(validity.end);
        if !validity.is_due_for_renewal() {
            return Ok(None);
        }
        let request = SigningRequest::new(&identity.key, user, &identity.certificate)?;
        let issued = request
            .submit_and_poll(https, certificate::renewal_seconds(validity))
            .await?;
        return issued.with_context(|| request.approval_hint()).map(Some);
    }
    let Some(token) = login.token.as_deref().and_then(ServiceAccountToken::parse) else {
        return Ok(None);
    };
    record_expiry(token.validity().end);
    match !token.is_bound_to_pod() && token.validity().is_due_for_renewal() {
        true => token.renew(https).await.map(Some),
        false => Ok(None),
    }
}
