//! `picket agent`

use std::path::PathBuf;

use picket_model::Nats;
use picket_watch::Agent;

use crate::exit::Exit;

/// In a cluster: let a box read its pods and policies over NATS, with no inbound connection
#[derive(clap::Args)]
pub struct Arguments {
    /// The box's name for this cluster
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// A NATS server; may be given several times
    #[arg(long, value_name = "URL", required = true)]
    nats: Vec<String>,
    /// The CA that signed the NATS server's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A NATS .creds file
    #[arg(long, value_name = "FILE", required_unless_present_any = ["user", "cert_file"])]
    credentials_file: Option<PathBuf>,
    /// A NATS user
    #[arg(long, requires = "password_file")]
    user: Option<String>,
    /// A file that holds the NATS user's password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// A client certificate for NATS
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// How to reach the API server [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let agent = Agent {
        cluster: arguments.cluster,
        nats: Nats {
            url: arguments.nats,
            ca_file: arguments.ca_file,
            cert_file: arguments.cert_file,
            key_file: arguments.key_file,
            credentials_file: arguments.credentials_file,
            user: arguments.user,
            password_file: arguments.password_file,
        },
        kubeconfig: arguments.kubeconfig,
    };
    agent.run().map(|()| Exit::Success)
}
