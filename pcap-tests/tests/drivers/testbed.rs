//! A guest between two hosts, and the checks that every driver must pass.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddrV4};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use pcap_tests::live::{EAST, Host, WEST, allowing, at, picket, transfer};
use picket_lab::guest::{Guest, Hardware};
use picket_lab::{Appliance, PacketSocket, SocketPair, WAIT_LIMIT};

/// A guest keeps two cores busy, so the tests take turns.
static ONE_GUEST: Mutex<()> = Mutex::new(());

pub struct Testbed {
    guest: Guest,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Testbed {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

impl DerefMut for Testbed {
    fn deref_mut(&mut self) -> &mut Guest {
        &mut self.guest
    }
}

/// An allowed datagram from the eastern host, or with `from = 1` from the western one.
pub fn allowed(from: usize) -> SocketPair {
    let end = |side: usize| match [EAST, WEST][side] {
        IpAddr::V4(address) => SocketAddrV4::new(address, 7000),
        IpAddr::V6(_) => unreachable!("these are the hosts' IPv4 addresses"),
    };
    SocketPair {
        from: end(from),
        to: end(1 - from),
    }
}

impl Testbed {
    pub fn boot(hardware: Hardware) -> Result<Self> {
        let _turn = ONE_GUEST.lock().unwrap_or_else(PoisonError::into_inner);
        let mut guest = Guest::boot(hardware, picket())?;
        guest.write("/policy", &allowing(&["tcp/5432", "udp/7000"]))?;
        for (link, address) in guest.hosts.iter().zip([EAST, WEST]) {
            Host::new(link)?.add_address(address)?;
        }
        let mut testbed = Self { guest, _turn };
        testbed.configure(|text| text)?;
        Ok(testbed)
    }

    /// Writes a configuration with one worker, as `edit` changes it.
    pub fn configure(&mut self, edit: impl FnOnce(String) -> String) -> Result<()> {
        let config = Appliance::config("policy", &[("eth0", "east"), ("eth1", "west")], &[1]);
        // An emulated debug build takes a long time to clear a table for a million flows.
        self.write("/picket.toml", &edit(config + "[flows]\nmax = 10000\n"))
    }

    /// Starts picket, and checks that both ports have the `modes` that its log names.
    pub fn start(&mut self, modes: &str) -> Result<()> {
        self.start_picket()?;
        let log = self.run("cat /log")?;
        let mut ports = log
            .lines()
            .rev()
            .filter(|line| line.contains(" XDP, "))
            .take(2);
        ensure!(
            ports.all(|line| line.contains(&format!(": {modes}, MTU"))),
            "expected {modes}:\n{log}"
        );
        Ok(())
    }

    pub fn set_mtu(&mut self, mtu: u32) -> Result<()> {
        self.run(&format!(
            "ip link set eth0 mtu {mtu} && ip link set eth1 mtu {mtu}"
        ))?;
        self.hosts.iter().try_for_each(|host| host.set_mtu(mtu))
    }

    /// Checks TCP, a denied port, and frames of every size up to `mtu` in both directions.
    pub fn check_wire(&mut self, mtu: usize) -> Result<()> {
        self.check_tcp()?;
        for from in 0..2 {
            self.check_frames(from, 60..=mtu + 14)?;
        }
        self.check_kernel()
    }

    pub fn check_tcp(&mut self) -> Result<()> {
        let [east, west] = [Host::new(&self.hosts[0])?, Host::new(&self.hosts[1])?];
        self.check_tcp_between(&east, &west)
    }

    pub fn check_tcp_between(&mut self, east: &Host, west: &Host) -> Result<()> {
        let _servers = [west.serve(at(WEST, 5432))?, west.serve(at(WEST, 22))?];
        transfer(&east.connect(EAST, at(WEST, 5432))?, 2 << 20)?;
        let denied =
            |guest: &mut Guest| guest.metric("picket_drops_total", &[("reason", "policy")]);
        let before = denied(self)?;
        let stream = east.begin_connecting(EAST, at(WEST, 22))?;
        self.wait_until("a denial", |guest| Ok(denied(guest)? > before))?;
        ensure!(stream.peer_addr().is_err(), "the denied port is open");
        Ok(())
    }

    /// Sends a frame of each length, in bursts that are longer than the 32 frames which older
    /// kernels send in one system call. No more traffic comes until a burst has arrived whole.
    pub fn check_frames(
        &mut self,
        from: usize,
        lengths: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let (sender, receiver) = (self.socket(from)?, self.socket(1 - from)?);
        let frame = |length: usize| {
            let mut frame = allowed(from).udp(SocketPair::UNUSED_MAC, length);
            // picket leaves checksums to the hosts, and these are not for a host.
            fastrand::Rng::with_seed(length as u64).fill(&mut frame[42..]);
            frame
        };
        for burst in lengths.map(frame).collect::<Vec<_>>().chunks(48) {
            self.paused(|| Ok(burst.iter().try_for_each(|frame| sender.send(frame))?))?;
            let mut awaited: HashSet<_> = burst.iter().collect();
            while !awaited.is_empty()
                && let Some(frame) = receiver.receive(WAIT_LIMIT / 3)?
            {
                awaited.remove(&frame);
            }
            let lost: Vec<_> = awaited.iter().map(|frame| frame.len()).collect();
            ensure!(
                lost.is_empty(),
                "frames of these lengths were lost or changed: {lost:?}"
            );
        }
        Ok(())
    }

    /// Keeps sending a frame from east until one reaches west.
    pub fn wait_for_forwarding(&mut self) -> Result<()> {
        let (sender, receiver) = (self.socket(0)?, self.socket(1)?);
        self.wait_until("a frame to cross", |_| {
            sender.send(&allowed(0).udp(SocketPair::UNUSED_MAC, 60))?;
            Ok(receiver.receive(Duration::from_millis(50))?.is_some())
        })
    }

    pub fn socket(&self, side: usize) -> Result<PacketSocket> {
        PacketSocket::on(&self.hosts[side])
    }

    pub fn check_kernel(&mut self) -> Result<()> {
        let (_, trouble) = self.try_run("dmesg | grep -E -A20 'WARNING:|BUG:|Oops'")?;
        ensure!(
            trouble.is_empty(),
            "the guest's kernel complains:\n{trouble}"
        );
        Ok(())
    }
}

pub fn spinning(config: String) -> String {
    config.replace("[workers]", "[workers]\nspin = true")
}

pub fn forcing_zero_copy(config: String) -> String {
    config + "[xdp]\nzero_copy = true\n"
}
