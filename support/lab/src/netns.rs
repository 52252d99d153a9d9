//! Anonymous network namespaces.
//!
//! Only threads that this module starts enter one, so the calling thread never moves. A socket
//! belongs to the namespace it was opened in, whichever thread uses it afterwards.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use picket_netdev::Netlink;

/// A network namespace, which lasts while a clone, a socket or a process holds it.
#[derive(Clone, Debug)]
pub struct Netns(Arc<File>);

impl Netns {
    /// Makes a namespace whose loopback is up and whose IPv6 addresses are usable at once.
    pub fn new() -> Result<Self> {
        let file = on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        let netns = Self(Arc::new(file.context("cannot make a network namespace")?));
        netns.set_link_up("lo", true)?;
        if Path::new("/proc/sys/net/ipv6").exists() {
            netns.sysctl("net/ipv6/conf/default/accept_dad", "0")?;
        }
        Ok(netns)
    }

    /// Runs `work` inside the namespace and waits for it. Threads that it starts are inside too.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            setns(self, CloneFlags::CLONE_NEWNET).expect("whoever made a namespace may enter it");
            work()
        })
    }

    /// As [`run`](Self::run), with a `/sys` that shows this namespace's interfaces.
    pub fn run_with_sysfs<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.run(|| {
            mount_own_sysfs().context("cannot mount /sys for a network namespace")?;
            work()
        })
    }

    /// Writes a setting named by its path under `/proc/sys`, such as `net/ipv4/ip_forward`.
    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        self.run(|| fs::write(Path::new("/proc/sys").join(name), value))
            .with_context(|| format!("cannot set {name} to {value}"))
    }

    /// Sends a netlink request inside the namespace, and returns the replies.
    pub(crate) fn request(&self, message: Message, flags: u16) -> Result<Vec<Message>> {
        self.run(|| Ok(Netlink::open()?.request(message, flags)?))
    }

    pub(crate) fn set_link_up(&self, name: &str, up: bool) -> Result<()> {
        let mut message = LinkMessage::default();
        message.attributes = vec![LinkAttribute::IfName(name.to_owned())];
        message.header.change_mask = LinkFlags::Up;
        message.header.flags.set(LinkFlags::Up, up);
        self.request(Message::SetLink(message), 0)
            .with_context(|| format!("cannot take {name} up or down"))?;
        Ok(())
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}

/// A sysfs shows the network namespace of whoever mounted it. Only this thread sees the new mount.
fn mount_own_sysfs() -> nix::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE)?;
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE)
}
