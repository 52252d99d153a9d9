//! The NATS connection settings that `clusters.toml` and `fleet.toml` share.

use std::path::PathBuf;

use serde::Deserialize;

use crate::lenient;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nats {
    #[serde(deserialize_with = "lenient::list")]
    pub url: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl Nats {
    pub fn check(&self) -> Result<(), String> {
        let require =
            |holds: bool, otherwise: &str| holds.then_some(()).ok_or(otherwise.to_owned());
        require(
            !self.url.is_empty(),
            "NATS needs a `url`, such as tls://nats.example:4222",
        )?;
        require(
            !self.url.iter().any(|url| url.contains('@')),
            "take the credentials out of the NATS `url`, and use `user` and `password_file`",
        )?;
        let has_certificate = self.cert_file.is_some();
        require(
            has_certificate == self.key_file.is_some(),
            "`cert_file` and `key_file` go together",
        )?;
        require(
            self.user.is_some() == self.password_file.is_some(),
            "`user` and `password_file` go together",
        )?;
        require(
            has_certificate || self.user.is_some() || self.credentials_file.is_some(),
            "NATS needs credentials: `credentials_file`, `user` and `password_file`, or `cert_file` and `key_file`",
        )
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let files = [
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
            &mut self.credentials_file,
            &mut self.password_file,
        ];
        files.into_iter().flatten()
    }
}
