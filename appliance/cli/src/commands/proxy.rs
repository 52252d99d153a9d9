//! `picket proxy`

use std::net::SocketAddr;
use std::path::PathBuf;

use picket_watch::Proxy;

use crate::exit::Exit;

/// In a cluster: let a box read its pods and policies, authenticated by its one-minute tokens
#[derive(clap::Args)]
pub struct Arguments {
    /// The box's name for this cluster, which must be the audience of each token
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// The URL of the box's token issuer
    #[arg(long, value_name = "URL")]
    issuer: String,
    /// The CA that signed the issuer's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    issuer_ca_file: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: SocketAddr,
    /// The proxy's TLS certificate
    #[arg(long, value_name = "FILE")]
    cert_file: PathBuf,
    /// The TLS certificate's private key
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
    /// How to reach the API server [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let proxy = Proxy {
        listen: arguments.listen,
        cert_file: arguments.cert_file,
        key_file: arguments.key_file,
        issuer: arguments.issuer,
        issuer_ca_file: arguments.issuer_ca_file,
        cluster: arguments.cluster,
        kubeconfig: arguments.kubeconfig,
    };
    proxy.run().map(|()| Exit::Success)
}
