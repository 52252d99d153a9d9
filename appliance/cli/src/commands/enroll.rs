//! `picket enroll`

use std::path::PathBuf;
use std::time::Duration;

use picket_watch::Enrollment;

use crate::exit::Exit;

/// Get a client certificate from a cluster, for a key that never leaves this box
#[derive(clap::Args)]
pub struct Arguments {
    /// A temporary kubeconfig that may create a CertificateSigningRequest
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The kubeconfig to write; its key goes to FILE.key
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The user name to request in the certificate
    #[arg(long, default_value = "picket")]
    user: String,
    /// How many days each certificate should be valid
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=3650))]
    days: u16,
    /// How long to wait for approval
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    wait: u64,
    /// Let the temporary kubeconfig run its credential plugin (`exec`)
    #[arg(long)]
    allow_exec: bool,
    /// Let the temporary kubeconfig use the token, certificate and key files that it names
    #[arg(long)]
    allow_files: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let enrollment = Enrollment {
        kubeconfig: arguments.kubeconfig,
        allow_exec: arguments.allow_exec,
        allow_files: arguments.allow_files,
        out: arguments.out,
        user: arguments.user,
        days: arguments.days,
        wait: Duration::from_secs(arguments.wait),
    };
    enrollment.run().map(|()| Exit::Success)
}
