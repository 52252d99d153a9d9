//! Errors in setting up a port. Each message gives the remedy after a semicolon.

use std::io;

use crate::mtu::MAX_MTU;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no interface {name:?} in this network namespace; \
         name one that `ip link` lists"
    )]
    NoInterface { name: String },

    #[error("{name} is not an Ethernet interface; name one that `ip link` shows as link/ether")]
    NotEthernet { name: String },

    #[error(
        "not permitted to {action}: that needs {needs}; run as root, or grant \
         CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF and CAP_IPC_LOCK"
    )]
    Capability { action: String, needs: &'static str },

    #[error(
        "cannot lock {mebibytes} MiB of memory for frames; grant CAP_IPC_LOCK or raise the \
         memlock limit (`ulimit -l`, or LimitMEMLOCK= in a unit)"
    )]
    MemoryLock { mebibytes: usize },

    #[error(
        "frames would take {mebibytes} MiB, over the limit of 4096; use smaller rings or fewer queues"
    )]
    UmemTooLarge { mebibytes: usize },

    #[error("this kernel has no AF_XDP; use one built with CONFIG_XDP_SOCKETS")]
    NoAfXdp,

    #[error(
        "{name} has MTU {mtu}, over the limit of {MAX_MTU}; \
         lower it with `ip link set dev {name} mtu 9000`"
    )]
    MtuTooLarge { name: String, mtu: u32 },

    #[error(
        "{name} has MTU {mtu}, which needs multi-buffer AF_XDP; use Linux 6.6 or later, or \
         lower it with `ip link set dev {name} mtu {limit}`"
    )]
    NoMultiBuffer { name: String, mtu: u32, limit: u32 },

    #[error(
        "{name} removes VLAN tags before picket sees them, since {offload} stays on; turn that \
         off in the card's or the hypervisor's settings, or give each VLAN a NIC of its own"
    )]
    StripsTags { name: String, offload: &'static str },

    #[error("{name} is in use by another picket{}; stop that one first", by_process(*.pid))]
    PortInUse { name: String, pid: Option<i32> },

    #[error(
        "queue {queue} of {name} is bound to another AF_XDP socket; \
         stop the program that `ss --xdp --processes` shows"
    )]
    QueueInUse { name: String, queue: u32 },

    #[error(
        "{name} carries XDP program {id}, which is not picket's and was left in place; stop its \
         owner, or remove it with `ip link set dev {name} {keyword} off`"
    )]
    ForeignProgram {
        name: String,
        id: u32,
        keyword: &'static str,
    },

    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
}

fn by_process(pid: Option<i32>) -> String {
    pid.map(|pid| format!(" (process {pid})"))
        .unwrap_or_default()
}

/// Says what was being tried when a system call failed.
pub(crate) trait Context<T> {
    fn doing(self, action: impl Into<String>) -> Result<T, Error>;

    /// As [`Context::doing`], for a call that is refused without the capabilities `needs`.
    fn doing_with(self, needs: &'static str, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: action.into(),
            cause: cause.into(),
        })
    }

    fn doing_with(self, needs: &'static str, action: impl Into<String>) -> Result<T, Error> {
        match self.map_err(Into::into) {
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let action = action.into();
                Err(Error::Capability { action, needs })
            }
            other => other.doing(action),
        }
    }
}
