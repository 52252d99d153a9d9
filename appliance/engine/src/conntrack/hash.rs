//! A keyed hash of flow keys. The key is secret because a peer chooses the addresses and ports, and
//! could otherwise make them all collide.
//!
//! This is NH, the universal hash in UMAC (RFC 4418, section 5.2.2), on 64-bit words and with one
//! more multiplication to spread the sum's bits. An IPv4 key needs one term; its sides and protocol
//! are mixed in by the last step. No hash value leaves the process.

use crate::wire::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hash(u64);

impl Hash {
    /// A position in `0..len`, from the high bits.
    #[inline]
    pub fn among(self, len: usize) -> usize {
        ((u128::from(self.0) * len as u128) >> 64) as usize
    }

    /// One of `workers`, from bits that an index does not use.
    pub fn worker(self, workers: usize) -> usize {
        usize::from((self.0 >> 16) as u16) % workers
    }

    /// A position in a filter of 1,024 bits: the word's index and the bit's mask.
    #[inline]
    pub fn filter_bit(self) -> (usize, u64) {
        ((self.0 >> 60) as usize, 1 << (self.0 >> 54 & 63))
    }

    /// Thirty-two low bits, independent of those that [`Hash::among`] uses.
    #[inline]
    pub fn fingerprint(self) -> u32 {
        self.0 as u32
    }

    /// Sixteen low bits, never all zero.
    #[inline]
    pub fn tag(self) -> u16 {
        self.0 as u16 | 1
    }
}

#[derive(Clone)]
pub struct Hasher([u64; 8]);

impl Hasher {
    pub fn new(secret: [u64; 8]) -> Self {
        Self(secret)
    }

    #[inline(always)]
    pub fn hash(&self, key: &Key) -> Hash {
        let words = key.words();
        let pair = |low: usize, high: usize| u64::from(words[high]) << 32 | u64::from(words[low]);
        let term = |at: usize, one: u64, other: u64| {
            multiply(
                one.wrapping_add(self.0[at]),
                other.wrapping_add(self.0[at + 1]),
            )
        };
        // An IPv4 address is the first word of four.
        let (sum, rest) = match key.is_v6() {
            false => (term(0, pair(0, 4), pair(8, 9)), words[10]),
            true => {
                let sum = term(0, pair(0, 1), pair(2, 3))
                    .wrapping_add(term(2, pair(4, 5), pair(6, 7)))
                    .wrapping_add(term(4, pair(8, 9), words[10].into()));
                (sum, 0)
            }
        };
        let (low, high) = (sum as u64 ^ u64::from(rest), (sum >> 64) as u64);
        let mixed = multiply(low ^ self.0[6], high ^ self.0[7]);
        Hash(mixed as u64 ^ (mixed >> 64) as u64)
    }
}

#[inline(always)]
fn multiply(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_bit_that_a_key_may_have_changes_its_bucket_or_tag() {
        let mut random = fastrand::Rng::with_seed(1);
        let hasher = Hasher::new(std::array::from_fn(|_| random.u64(..)));
        for (version, address_len) in [(4, 4), (6, 16)] {
            let key = Key {
                version,
                ..Key::default()
            };
            let bytes = (0..address_len).chain(16..16 + address_len).chain(32..43);
            let bits: Vec<usize> = bytes.flat_map(|at| 8 * at..8 * at + 8).collect();
            let flipped = |bit: &usize| {
                let mut key = key;
                bytemuck::bytes_of_mut(&mut key)[bit / 8] ^= 1 << (bit % 8);
                key
            };
            let hashes = (bits.iter().map(flipped).chain([key])).map(|key| hasher.hash(&key));
            let locate_ends: HashSet<_> = hashes.map(|it| (it.among(1 << 16), it.tag())).collect();
            assert_eq!(locate_ends.len(), bits.len() + 1);
        }
    }
}
