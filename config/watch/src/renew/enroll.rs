//! `picket enroll`: uses a temporary login to obtain a client certificate for this box.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_service::logging::RepeatedError;
use picket_service::response::HttpError;
use picket_service::{runtime, secret};
use tokio::time::{Instant, sleep};

use super::certificate::SigningRequest;
use crate::api::{Https, Permissions, Source, kubeconfig};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Enrollment {
    /// A login that may create a CertificateSigningRequest.
    pub kubeconfig: PathBuf,
    pub allow_exec: bool,
    pub allow_files: bool,
    /// The kubeconfig to write. The key goes beside it, with `.key` added to its name.
    pub out: PathBuf,
    pub user: String,
    pub days: u16,
    pub wait: Duration,
}

impl Enrollment {
    /// After an interruption, a second run resumes the same request.
    pub fn run(&self) -> Result<()> {
        let source = Source::Kubeconfig {
            path: self.kubeconfig.clone(),
            context: None,
            permissions: Permissions {
                exec: self.allow_exec,
                files: self.allow_files,
            },
        };
        let https = Https::new(source, None)?;
        let predecessor = self.predecessor()?;
        let key_file = kubeconfig::enrolled_key_file(&self.out);
        let key_name = key_file.file_name().and_then(|name| name.to_str());
        let key_name = key_name.context("--out must name a file")?;
        let request =
            SigningRequest::new(&read_or_create_key(&key_file)?, &self.user, &predecessor)
                .with_context(|| key_file.display().to_string())?;
        let certificate = runtime::block_on(self.obtain(&https, &request))?;
        let text = kubeconfig::enrolled(&https.login()?, &self.user, &certificate, key_name);
        secret::write(&self.out, &text)?;
        log::info!("wrote {} and {}", self.out.display(), key_file.display());
        Ok(())
    }

    /// The certificate that an earlier enrollment wrote to `out`. Any other file there is an error.
    fn predecessor(&self) -> Result<String> {
        if !self.out.exists() {
            return Ok(String::new());
        }
        let earlier = kubeconfig::read(&self.out, None, Permissions::default()).ok();
        let identity = earlier.and_then(|login| login.enrolled.and(login.tls.identity));
        let already_exists = || {
            format!(
                "{} exists: remove it, or choose another --out",
                self.out.display()
            )
        };
        Ok(identity.with_context(already_exists)?.certificate)
    }

    async fn obtain(&self, https: &Https, request: &SigningRequest<'_>) -> Result<String> {
        let (start, seconds) = (Instant::now(), i64::from(self.days) * 86_400);
        let mut issued = request.submit_and_poll(https, seconds).await?;
        if issued.is_none() {
            log::info!("{}", request.approval_hint());
        }
        let mut last_error = RepeatedError::default();
        loop {
            if let Some(certificate) = issued.take() {
                return Ok(certificate);
            }
            ensure!(
                start.elapsed() < self.wait,
                "no certificate was issued in time: run this again once the request is approved"
            );
            sleep(POLL_INTERVAL).await;
            match request.submit_and_poll(https, seconds).await {
                Err(why) if HttpError::status_of(&why).is_some_and(|s| s.is_server_error()) => {
                    last_error.report(format!("{why:#}"));
                }
                result => issued = result?,
            }
        }
    }
}

fn read_or_create_key(file: &Path) -> Result<String> {
    if !file.exists() {
        secret::write(file, &secret::new_key()?)?;
    }
    secret::read(file)
}
