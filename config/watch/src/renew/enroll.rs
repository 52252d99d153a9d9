//! `picket enroll`: trades a borrowed login for a certificate of the box's own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::trouble::Trouble;
use picket_service::{secret, service};
use tokio::time::{Instant, sleep};

use super::certificate::SigningRequest;
use crate::api::{Https, Refusal, Source, kubeconfig};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Enrollment {
    /// A login that may file a CertificateSigningRequest.
    pub kubeconfig: PathBuf,
    pub allow_exec: bool,
    /// The kubeconfig to write. The key goes beside it, with `.key` added to its name.
    pub out: PathBuf,
    pub user: String,
    pub days: u16,
    pub wait: Duration,
}

impl Enrollment {
    /// If it is interrupted, running it again takes up the same request.
    pub fn run(&self) -> Result<()> {
        let source = Source::Kubeconfig {
            path: self.kubeconfig.clone(),
            context: None,
            allow_exec: self.allow_exec,
        };
        let https = Https::new(source, None)?;
        let predecessor = self.predecessor()?;
        let key_file = self.out.with_added_extension("key");
        let key_name = key_file.file_name().and_then(|name| name.to_str());
        let key_name = key_name.context("--out must name a file")?;
        let request = SigningRequest::new(&key_in(&key_file)?, &self.user, &predecessor)
            .with_context(|| key_file.display().to_string())?;
        let certificate = service::block_on(self.obtain(&https, &request))?;
        let text = kubeconfig::enrolled(&https.login()?, &self.user, &certificate, key_name);
        secret::write(&self.out, &text)?;
        log::info!("wrote {} and {}", self.out.display(), key_file.display());
        Ok(())
    }

    /// The certificate of an earlier enrollment. Any other file is in the way.
    fn predecessor(&self) -> Result<String> {
        if !self.out.exists() {
            return Ok(String::new());
        }
        let earlier = kubeconfig::read(&self.out, None, false).ok();
        let identity = earlier.and_then(|login| login.enrolled.and(login.trust.identity));
        let in_the_way = || {
            format!(
                "{} exists: remove it, or choose another --out",
                self.out.display()
            )
        };
        Ok(identity.with_context(in_the_way)?.certificate)
    }

    async fn obtain(&self, https: &Https, request: &SigningRequest<'_>) -> Result<String> {
        let (start, seconds) = (Instant::now(), i64::from(self.days) * 86_400);
        let mut issued = request.pursue(https, seconds).await?;
        if issued.is_none() {
            log::info!("{}", request.advice());
        }
        let mut trouble = Trouble::default();
        loop {
            if let Some(certificate) = issued.take() {
                return Ok(certificate);
            }
            ensure!(
                start.elapsed() < self.wait,
                "no certificate was issued in time: run this again once the request is approved"
            );
            sleep(POLL_INTERVAL).await;
            match request.pursue(https, seconds).await {
                Err(why) if Refusal::status_of(&why).is_some_and(|s| s.is_server_error()) => {
                    trouble.report(format!("{why:#}"));
                }
                result => issued = result?,
            }
        }
    }
}

/// The key in `file`, which is made if it is missing.
fn key_in(file: &Path) -> Result<String> {
    if !file.exists() {
        secret::write(file, &secret::new_key()?)?;
    }
    secret::read(file)
}
