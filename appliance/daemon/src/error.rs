//! The errors that stop the daemon. Each message includes its remedy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] picket_model::Error),

    #[error(transparent)]
    Policy(#[from] picket_policy::Error),

    #[error(transparent)]
    Port(#[from] picket_xdp::Error),

    #[error(
        "there is no core {core} for a worker; set `cores` under [workers] to some of {available}"
    )]
    NoCore { core: usize, available: String },

    #[error("{one} and {other} are names of one interface; name two interfaces")]
    SameInterface { one: String, other: String },

    #[error(
        "{small} has MTU {small_mtu} and {large} has MTU {large_mtu}, so the wire would lose long \
         frames; make them equal, as with `ip link set dev {small} mtu {large_mtu}`"
    )]
    UnequalMtus {
        small: String,
        small_mtu: u32,
        large: String,
        large_mtu: u32,
    },

    #[error(
        "{name} is a member of a bridge or a VRF, so it cannot be a routed port; free it \
         with `ip link set dev {name} nomaster`"
    )]
    Member { name: String },

    #[error("{name} is a member of {bond}; make {bond} the port, or a VLAN on {bond}")]
    BondMember { name: String, bond: String },

    #[error(
        "{name} is a bond in mode {mode}, which picket cannot follow; use 802.3ad, active-backup \
         or balance-xor"
    )]
    BondMode { name: String, mode: &'static str },

    #[error(
        "{name} is a VLAN on an interface in another network namespace; move that interface to \
         picket's"
    )]
    HiddenParent { name: String },

    #[error("the ports have {count} NICs together, over the limit of {limit}; use fewer")]
    TooManyNics { count: usize, limit: usize },

    #[error("{name} is of the kind {kind}, which cannot be a port; {instead}")]
    UnsupportedKind {
        name: String,
        kind: String,
        instead: String,
    },

    #[error(
        "{name} receives through its member {member}, whose frames cannot reach picket; turn off \
         accelerated networking or failover for it, or name a NIC that has no member"
    )]
    HasMember { name: String, member: String },

    #[error(
        "the buffers and rings of {queues} queues need {needed} MiB of memory, and {available} MiB \
         are available; give the ports fewer queues, or set a smaller `ring_size` under [xdp]"
    )]
    NoMemory {
        queues: usize,
        needed: usize,
        available: usize,
    },

    #[error(
        "{name} has the address {address}, and the test would cut it off; name two ports that have \
         no addresses and are cabled to each other"
    )]
    LoopbackAddress { name: String, address: IpAddr },

    #[error(
        "{name} is a member of a bridge, a bond or a VRF, and the test would cut that off; name two \
         unused ports that are cabled to each other"
    )]
    LoopbackMember { name: String },

    #[error("{0}")]
    StillOpen(String),

    #[error("{name} was removed; start picket again once it is back")]
    PortRemoved { name: String },

    #[error(
        "cannot listen on {address}: {cause}; set `listen` under [metrics] to a free address of this host"
    )]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },

    #[error("cannot make the folder {}: {cause}; set `{key}` to one that picket may write", path.display())]
    Folder {
        key: &'static str,
        path: PathBuf,
        cause: io::Error,
    },

    #[error("cannot use {}: {cause}; set `runtime_dir` to a folder for this picket alone", path.display())]
    RuntimeDir { path: PathBuf, cause: io::Error },

    #[error("cannot open the flow log {}: {cause}; set `path` under [flow_log] to a file that picket may write", path.display())]
    FlowLog { path: PathBuf, cause: io::Error },

    #[error(
        "cannot read the saved blocks in {}: {cause}; restore the file, or remove it to start with no blocks",
        path.display()
    )]
    Blocks { path: PathBuf, cause: String },

    #[error("cannot {action}: {cause}")]
    System {
        action: &'static str,
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System {
            action,
            cause: cause.into(),
        }
    }
}
