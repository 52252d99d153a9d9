//! Queues, offloads and private flags, through the ethtool ioctl.
//!
//! Every structure used here consists of 32-bit words and starts with the command. Each is written
//! as an array, with a comment that names its fields from `linux/ethtool.h`.

#![allow(unsafe_code, reason = "the ioctl is a system boundary")]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

const GDRVINFO: u32 = 0x03;
const GSTRINGS: u32 = 0x1b;
const GPFLAGS: u32 = 0x27;
const SPFLAGS: u32 = 0x28;
const GSSET_INFO: u32 = 0x37;
const GFEATURES: u32 = 0x3a;
const SFEATURES: u32 = 0x3b;
const GCHANNELS: u32 = 0x3c;
const GRSSH: u32 = 0x46;
const TOEPLITZ: u8 = 1;
const SS_PRIV_FLAGS: u32 = 2;
const SS_FEATURES: u32 = 4;
const WORDS_PER_NAME: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues {
    pub receive: u32,
    pub transmit: u32,
}

/// How a card spreads flows over its queues.
pub struct Rss {
    /// The key of its Toeplitz hash.
    pub key: Vec<u8>,
    /// Queues, by the hash's low bits.
    pub table: Vec<u32>,
}

/// A driver's queue settings, as `ethtool -l` shows them.
#[derive(Clone, Copy)]
pub struct Channels {
    pub queues: Queues,
    /// How many of them are `combined`. The rest are `rx` and `tx`.
    pub combined: u32,
    pub max_combined: u32,
    pub max_receive: u32,
    pub max_transmit: u32,
}

/// Reaches the interfaces of the network namespace that it was opened in.
pub struct Ethtool(OwnedFd);

impl Ethtool {
    pub fn open() -> io::Result<Self> {
        let (family, flags) = (AddressFamily::Inet, SockFlag::SOCK_CLOEXEC);
        Ok(Self(socket(family, SockType::Datagram, flags, None)?))
    }

    /// The name of the interface's driver.
    pub fn driver(&self, interface: &str) -> io::Result<String> {
        let mut info = [0; 49];
        info[0] = GDRVINFO;
        // SAFETY: `ethtool_drvinfo` is 49 words.
        unsafe { self.call(interface, &mut info) }?;
        Ok(name(&info[1..=WORDS_PER_NAME]))
    }

    /// The queues in use and their limits, if the driver reports them.
    pub fn channels(&self, interface: &str) -> io::Result<Option<Channels>> {
        let mut channels = [GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: `ethtool_channels` is nine words.
        match unsafe { self.call(interface, &mut channels) } {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(None),
            other => other?,
        }
        let [
            _,
            max_receive,
            max_transmit,
            _,
            max_combined,
            receive,
            transmit,
            _other,
            combined,
        ] = channels;
        let queues = Queues {
            receive: receive + combined,
            transmit: transmit + combined,
        };
        Ok(
            (queues.receive > 0 && queues.transmit > 0).then_some(Channels {
                queues,
                combined,
                max_combined,
                max_receive,
                max_transmit,
            }),
        )
    }

    /// Fails unless the interface hashes with Toeplitz and reports its key and table.
    pub fn rss(&self, interface: &str) -> io::Result<Rss> {
        // cmd, rss_context, indir_size, key_size, hfunc and three bytes, reserved, table, key
        let mut request = vec![GRSSH, 0, 0, 0, 0, 0];
        // SAFETY: given sizes of zero, the kernel writes only the header.
        unsafe { self.call(interface, &mut request) }?;
        let (table_len, key_len) = (request[2] as usize, request[3] as usize);
        request.truncate(4);
        request.resize(6 + table_len + key_len.div_ceil(4), 0);
        // SAFETY: there is room for these sizes, and the kernel refuses if they no longer hold.
        unsafe { self.call(interface, &mut request) }?;
        if request[4].to_ne_bytes()[0] != TOEPLITZ {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (table, key) = request[6..].split_at(table_len);
        Ok(Rss {
            key: key
                .iter()
                .flat_map(|word| word.to_ne_bytes())
                .take(key_len)
                .collect(),
            table: table.to_vec(),
        })
    }

    /// The features that are on, by the kernel's names for them, such as `rx-lro`.
    pub fn active_features(&self, interface: &str) -> io::Result<Vec<String>> {
        self.features(interface, |_, active| active)
    }

    /// The features that are on and that the driver cannot turn off.
    pub fn fixed_features(&self, interface: &str) -> io::Result<Vec<String>> {
        self.features(interface, |changeable, active| active & !changeable)
    }

    /// `select` gets the bits of the features that can change, and of those that are on.
    fn features(&self, interface: &str, select: fn(u32, u32) -> u32) -> io::Result<Vec<String>> {
        let names = self.names(interface, SS_FEATURES)?;
        let blocks = names.len().div_ceil(32);
        // cmd, size, then per block: available, requested, active, never_changed
        let mut request = vec![0; 2 + 4 * blocks];
        request[..2].copy_from_slice(&[GFEATURES, blocks as u32]);
        // SAFETY: the kernel writes no more blocks than `size` says.
        unsafe { self.call(interface, &mut request) }?;
        let is_selected = |bit: usize| {
            let block = &request[2 + 4 * (bit / 32)..];
            select(block[0], block[2]) & (1 << (bit % 32)) != 0
        };
        let selected = names
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| is_selected(*bit));
        Ok(selected.map(|(_, name)| name).collect())
    }

    /// Asks for `features` to be on or off. A driver may keep some as they are without an error.
    pub fn set_features(&self, interface: &str, features: &[&str], on: bool) -> io::Result<()> {
        let names = self.names(interface, SS_FEATURES)?;
        let blocks = names.len().div_ceil(32);
        // cmd, size, then per block: valid, requested
        let mut request = vec![0; 2 + 2 * blocks];
        request[..2].copy_from_slice(&[SFEATURES, blocks as u32]);
        for (bit, name) in names.iter().enumerate() {
            if features.contains(&name.as_str()) {
                request[2 + 2 * (bit / 32)] |= 1 << (bit % 32);
                request[3 + 2 * (bit / 32)] |= u32::from(on) << (bit % 32);
            }
        }
        // SAFETY: the kernel reads as many blocks as `size` says.
        unsafe { self.call(interface, &mut request) }
    }

    /// Whether one of the driver's private flags is on, if it has that flag.
    pub fn private_flag(&self, interface: &str, flag: &str) -> io::Result<Option<bool>> {
        let found = self.find_private_flag(interface, flag)?;
        Ok(found.map(|(all, bit)| all & bit != 0))
    }

    pub fn set_private_flag(&self, interface: &str, flag: &str, on: bool) -> io::Result<()> {
        let found = self.find_private_flag(interface, flag)?;
        let (all, bit) = found.ok_or(io::ErrorKind::Unsupported)?;
        let wanted = if on { all | bit } else { all & !bit };
        // SAFETY: `ethtool_value` is two words.
        unsafe { self.call(interface, &mut [SPFLAGS, wanted]) }
    }

    /// The word of all private flags, and the bit of `flag` in it.
    fn find_private_flag(&self, interface: &str, flag: &str) -> io::Result<Option<(u32, u32)>> {
        let names = self.names(interface, SS_PRIV_FLAGS)?;
        let Some(position) = names.iter().take(32).position(|name| name == flag) else {
            return Ok(None);
        };
        let mut value = [GPFLAGS, 0];
        // SAFETY: `ethtool_value` is two words.
        unsafe { self.call(interface, &mut value) }?;
        Ok(Some((value[1], 1 << position)))
    }

    /// The name of each bit of a set, in order.
    fn names(&self, interface: &str, set: u32) -> io::Result<Vec<String>> {
        // cmd, reserved, the 64-bit sset_mask, then a count for each set in the mask
        let mut info = [GSSET_INFO, 0, 0, 0, 0];
        info[if cfg!(target_endian = "little") { 2 } else { 3 }] = 1 << set;
        // SAFETY: the mask names one set, and there is room for one count.
        unsafe { self.call(interface, &mut info) }?;
        let count = info[4];
        if count == 0 {
            return Ok(Vec::new());
        }

        // cmd, string_set, len, then the names
        let mut strings = vec![0; 3 + count as usize * WORDS_PER_NAME];
        strings[..3].copy_from_slice(&[GSTRINGS, set, count]);
        // SAFETY: there is room for `count` names, a number that is fixed for the device.
        unsafe { self.call(interface, &mut strings) }?;
        Ok(strings[3..].chunks(WORDS_PER_NAME).map(name).collect())
    }

    /// # Safety
    ///
    /// `words` must be as long as the command in its first word makes the kernel read and write.
    unsafe fn call(&self, interface: &str, words: &mut [u32]) -> io::Result<()> {
        if interface.len() >= libc::IFNAMSIZ {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru {
                ifru_data: words.as_mut_ptr().cast(),
            },
        };
        for (to, from) in request.ifr_name.iter_mut().zip(interface.bytes()) {
            *to = from as libc::c_char;
        }
        let fd = self.0.as_raw_fd();
        // SAFETY: `request` is a whole `ifreq`, and the caller vouches for what it points to.
        Errno::result(unsafe { libc::ioctl(fd, libc::SIOCETHTOOL as _, &raw mut request) })?;
        Ok(())
    }
}

fn name(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    bytes
        .take_while(|&byte| byte != 0)
        .map(char::from)
        .collect()
}
