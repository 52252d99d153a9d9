//! The secretly keyed hash of flow keys. A peer chooses the tuples, so with a fixed hash it could
//! choose them all to collide.
//!
//! This is NH, the universal hash in UMAC (RFC 4418, section 5.2.2), on 64-bit words and with one
//! more multiplication to spread the sum's bits. No output ever leaves the process.

use crate::key::Key;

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
        let word = |at: usize| {
            let high = words.get(2 * at + 1).copied().unwrap_or(0);
            (u64::from(high) << 32 | u64::from(words[2 * at])).wrapping_add(self.0[at])
        };
        let sum = multiply(word(0), word(1))
            .wrapping_add(multiply(word(2), word(3)))
            .wrapping_add(multiply(word(4), word(5)));
        let mixed = multiply(sum as u64 ^ self.0[6], (sum >> 64) as u64 ^ self.0[7]);
        Hash(mixed as u64 ^ (mixed >> 64) as u64)
    }
}

#[inline(always)]
fn multiply(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}
