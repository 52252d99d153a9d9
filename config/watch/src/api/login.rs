//! The address of a server and the credentials for it.

use picket_service::tls::ClientTls;

use super::exec::{Credential, Plugin};

#[derive(Clone, Default)]
pub struct Login {
    pub server: String,
    /// The name in the server's certificate, if not the host of `server`.
    pub server_name: Option<String>,
    pub tls: ClientTls,
    pub token: Option<String>,
    pub plugin: Option<Plugin>,
    /// The user name, if `picket enroll` obtained the certificate. Only those certificates are
    /// renewed.
    pub enrolled: Option<String>,
}

impl Login {
    /// Uses the token or certificate that a credential plugin returned.
    pub fn apply(&mut self, credential: &Credential) {
        self.token = credential.token.clone().or(self.token.take());
        self.tls.identity = credential.identity().or(self.tls.identity.take());
    }

    /// The credential that picket can renew: an enrolled certificate, or else a token.
    pub fn renewable(&mut self) -> Option<&mut String> {
        match (&self.enrolled, &mut self.tls.identity) {
            (Some(_), Some(identity)) => Some(&mut identity.certificate),
            _ => self.token.as_mut(),
        }
    }
}
