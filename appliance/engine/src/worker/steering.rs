//! Assigns each flow to a worker.
//!
//! The owner is a pure function of the key: the Toeplitz hash that NICs use for RSS, over the flow
//! as the lower-numbered side sends it. Given that NIC's real key and indirection table, its
//! packets arrive at their owner and need no handoff. With a symmetric key, so do the replies. A
//! mismatch costs speed, never correctness.

use crate::Record;
use crate::wire::Key;

/// Two IPv6 addresses and two ports.
const INPUT_BYTES: usize = 36;

#[derive(Clone)]
pub struct Steering {
    /// What each value of each input byte adds to the hash.
    contributions: Box<[[u32; 256]; INPUT_BYTES]>,
    /// Workers, by the hash's low bits.
    owners: Box<[u8]>,
}

impl Steering {
    /// Matches a NIC with this RSS key, whose indirection table leads to the workers in `owners`.
    /// Returns `None` if that would leave a worker without flows.
    pub fn rss(key: &[u8], owners: &[usize], workers: usize) -> Option<Self> {
        let key = key.first_chunk::<{ INPUT_BYTES + 4 }>()?;
        let usable = key.iter().any(|byte| *byte != 0)
            && owners.len().is_power_of_two()
            && owners.iter().all(|owner| *owner < workers)
            && (0..workers).all(|worker| owners.contains(&worker));
        usable.then(|| Self::new(key, owners.iter().copied()))
    }

    /// Spreads flows evenly, with a key derived from `seed`.
    pub fn even(workers: usize, seed: u64) -> Self {
        let mut key = [0; INPUT_BYTES + 4];
        fastrand::Rng::with_seed(seed).fill(&mut key);
        Self::new(&key, (0..workers).cycle().take(4096))
    }

    fn new(key: &[u8; INPUT_BYTES + 4], owners: impl Iterator<Item = usize>) -> Self {
        let for_byte = |window: &[u8]| {
            let window = window
                .iter()
                .fold(0, |all, byte| all << 8 | u64::from(*byte));
            std::array::from_fn(|value| {
                let set_bits = (0..8).filter(|bit| value & 0x80 >> bit != 0);
                set_bits.fold(0, |hash, bit| hash ^ (window >> (8 - bit)) as u32)
            })
        };
        Self {
            contributions: Box::new(std::array::from_fn(|at| for_byte(&key[at..at + 5]))),
            owners: owners.map(|owner| owner as u8).collect(),
        }
    }

    #[inline]
    pub fn owner_of(&self, flow: &Record) -> usize {
        self.owner(flow.key())
    }

    #[inline(always)]
    pub(crate) fn owner(&self, key: &Key) -> usize {
        let hash = match key.is_v6() {
            true => self.hash::<16>(key),
            false => self.hash::<4>(key),
        };
        self.owners[hash as usize & (self.owners.len() - 1)].into()
    }

    #[inline(always)]
    fn hash<const LEN: usize>(&self, key: &Key) -> u32 {
        let part = |at: usize, bytes: &[u8]| {
            let terms = self.contributions[at..at + bytes.len()].iter().zip(bytes);
            terms.fold(0, |hash, (of, byte)| hash ^ of[usize::from(*byte)])
        };
        part(0, &key.addresses[0][..LEN])
            ^ part(LEN, &key.addresses[1][..LEN])
            ^ part(2 * LEN, key.ports.map(u16::to_be_bytes).as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first vector of Microsoft's RSS verification suite.
    #[test]
    fn hashes_as_a_nic_does() {
        let rss_key = [
            0x6d5a56da_u32,
            0x255b0ec2,
            0x4167253d,
            0x43a38fb0,
            0xd0ca2bcb,
            0xae7b30b4,
            0x77cb2da3,
            0x8030f20c,
            0x6a42b73b,
            0xbeac01fa,
        ];
        let rss_key = rss_key.map(u32::to_be_bytes);
        let steering = Steering::rss(rss_key.as_flattened(), &[0, 1], 2).unwrap();
        let mut key = Key {
            ports: [2794, 1766],
            ..Key::default()
        };
        key.addresses[0][..4].copy_from_slice(&[66, 9, 149, 187]);
        key.addresses[1][..4].copy_from_slice(&[161, 142, 100, 80]);
        assert_eq!(steering.hash::<4>(&key), 0x51ccc178);
    }

    #[test]
    fn declines_a_table_that_leaves_a_worker_idle() {
        assert!(Steering::rss(&[1; 40], &[0, 1, 0, 1], 3).is_none());
    }
}
