//! Obtains credentials, and replaces them before they end.

mod certificate;
mod enroll;
mod token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use picket_model::Name;
use picket_service::trouble::Trouble;
use prometheus::IntGaugeVec;

pub use enroll::Enrollment;

use self::certificate::SigningRequest;
use self::token::AccountToken;
use crate::api::{Https, Login};
use crate::clock::{self, UnixTime};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// When a credential is good.
#[derive(Clone, Copy)]
struct Validity {
    start: UnixTime,
    end: UnixTime,
}

impl Validity {
    fn seconds(self) -> i64 {
        self.end.saturating_sub(self.start)
    }

    /// Half of its life is left for an outage, or for a person to approve the next.
    fn is_due(self) -> bool {
        clock::now() >= self.start.saturating_add(self.seconds() / 2)
    }
}

/// Keeps a cluster's ServiceAccount token or enrolled certificate current, for ever.
pub async fn keep_current(cluster: Name, https: Arc<Https>, expiry: IntGaugeVec) {
    let mut trouble = Trouble::default();
    loop {
        let note_end = |end| expiry.with_label_values(&[&cluster]).set(end);
        match renew_if_due(&https, note_end).await {
            Ok(renewed) => {
                trouble.clear();
                if renewed {
                    log::info!("{cluster}: renewed the credential");
                }
            }
            Err(why) => {
                trouble.report(format!("{cluster}: the credential is not renewed: {why:#}"))
            }
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

async fn renew_if_due(https: &Https, note_end: impl Fn(UnixTime)) -> Result<bool> {
    let mut login = https.source.read()?;
    let (Some(renewals), Some(configured)) = (&https.renewals, login.renewable().cloned()) else {
        if let Some(identity) = &login.trust.identity {
            note_end(certificate::validity(&identity.certificate)?.end);
        }
        return Ok(false);
    };
    renewals.apply(&mut login);
    let Some(successor) = successor(https, &login, note_end).await? else {
        return Ok(false);
    };
    renewals.store(&configured, successor)?;
    Ok(true)
}

/// The next credential, if it is time for one.
async fn successor(
    https: &Https,
    login: &Login,
    note_end: impl Fn(UnixTime),
) -> Result<Option<String>> {
    if let (Some(user), Some(identity)) = (&login.enrolled, &login.trust.identity) {
        let validity = certificate::validity(&identity.certificate)?;
        note_end(validity.end);
        if !validity.is_due() {
            return Ok(None);
        }
        let request = SigningRequest::new(&identity.key, user, &identity.certificate)?;
        let issued = request
            .pursue(https, certificate::asked_seconds(validity))
            .await?;
        return issued.with_context(|| request.advice()).map(Some);
    }
    let Some(token) = login.token.as_deref().and_then(AccountToken::parse) else {
        return Ok(None);
    };
    note_end(token.validity().end);
    match token.is_ours_to_renew() && token.validity().is_due() {
        true => token.renew(https).await.map(Some),
        false => Ok(None),
    }
}
