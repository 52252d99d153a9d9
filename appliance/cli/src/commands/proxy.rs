//! `picket proxy`

use std::net::SocketAddr;
use std::path::PathBuf;

use picket_watch::Proxy;

use crate::exit::Exit;

/// In a cluster: let a box read its pods and policies, on the box's one-minute tokens
#[derive(clap::Args)]
pub struct Arguments {
    /// The box's name for this cluster, which a token's audience must be
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// The URL of the box's issuer
    #[arg(long, value_name = "URL")]
    issuer: String,
    /// The authority of the issuer's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    issuer_ca_file: Option<PathBuf>,
    /// Where to serve
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: SocketAddr,
    /// The certificate to serve with
    #[arg(long, value_name = "FILE")]
    cert_file: PathBuf,
    /// That certificate's key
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
