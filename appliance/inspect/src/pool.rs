//! A fixed pool of small buffers, which are linked into chains.
//!
//! An account may hold a percentage of the buffers that the others leave, so some are always left
//! for its neighbours. The pool is reserved at the start, but a page is touched only when a buffer
//! on it is first used: a box that inspects nothing pays no memory.

use crate::Refusal;

/// The memory that one buffer takes.
pub const BUFFER_LEN: usize = 256;
/// How many bytes one buffer holds.
pub const CAPACITY: usize = BUFFER_LEN - 6;

const NONE: u32 = u32::MAX;

struct Buffer {
    next: u32,
    len: u16,
    bytes: [u8; CAPACITY],
}

const _: () = assert!(size_of::<Buffer>() == BUFFER_LEN);

/// Bytes in the pool. They must be given back with [`Lease::clear`].
#[derive(Debug)]
pub struct Chain {
    first: u32,
    last: u32,
    len: u32,
}

impl Default for Chain {
    fn default() -> Self {
        Self {
            first: NONE,
            last: NONE,
            len: 0,
        }
    }
}

impl Chain {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

pub struct Pool {
    buffers: Vec<Buffer>,
    capacity: usize,
    first_free: u32,
    used: usize,
    percent: usize,
    /// How many buffers each account holds.
    held: Box<[usize]>,
}

impl Pool {
    pub fn new(capacity: usize, accounts: usize, percent: usize) -> Self {
        Self {
            buffers: Vec::with_capacity(capacity),
            capacity,
            first_free: NONE,
            used: 0,
            percent,
            held: vec![0; accounts].into(),
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn lease(&mut self, account: usize) -> Lease<'_> {
        Lease {
            pool: self,
            account,
        }
    }
}

/// The pool, as one account uses it.
pub struct Lease<'a> {
    pool: &'a mut Pool,
    account: usize,
}

impl Lease<'_> {
    /// How many bytes fit in the last buffer of `chain`.
    pub fn room(&self, chain: &Chain) -> usize {
        let last = self.pool.buffers.get(chain.last as usize);
        last.map_or(0, |last| CAPACITY - usize::from(last.len))
    }

    /// Adds an empty buffer to the end of `chain`.
    pub fn grow(&mut self, chain: &mut Chain) -> Result<(), Refusal> {
        let pool = &mut *self.pool;
        let (held, free) = (pool.held[self.account], pool.capacity - pool.used);
        if held >= (held + free) * pool.percent / 100 {
            return Err(Refusal::NoBuffers);
        }
        let mut added = pool.first_free;
        match pool.buffers.get_mut(added as usize) {
            Some(buffer) => (pool.first_free, buffer.next, buffer.len) = (buffer.next, NONE, 0),
            None => {
                added = pool.buffers.len() as u32;
                pool.buffers.push(Buffer {
                    next: NONE,
                    len: 0,
                    bytes: [0; CAPACITY],
                });
            }
        }
        match pool.buffers.get_mut(chain.last as usize) {
            Some(last) => last.next = added,
            None => chain.first = added,
        }
        chain.last = added;
        pool.held[self.account] += 1;
        pool.used += 1;
        Ok(())
    }

    pub fn append(&mut self, chain: &mut Chain, mut bytes: &[u8]) -> Result<(), Refusal> {
        while !bytes.is_empty() {
            if self.room(chain) == 0 {
                self.grow(chain)?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(self.room(chain)));
            let last = &mut self.pool.buffers[chain.last as usize];
            last.bytes[last.len.into()..][..piece.len()].copy_from_slice(piece);
            last.len += piece.len() as u16;
            chain.len += piece.len() as u32;
            bytes = rest;
        }
        Ok(())
    }

    /// The contents of each buffer of `chain`.
    pub fn pieces<'s>(&'s self, chain: &Chain) -> impl Iterator<Item = &'s [u8]> + use<'s> {
        let buffers = &self.pool.buffers[..];
        let first = buffers.get(chain.first as usize);
        std::iter::successors(first, move |buffer| buffers.get(buffer.next as usize))
            .map(|buffer| &buffer.bytes[..buffer.len.into()])
    }

    /// Replaces the contents of `out` with those of `chain`.
    pub fn copy(&self, chain: &Chain, out: &mut Vec<u8>) {
        out.clear();
        (self.pieces(chain)).for_each(|piece| out.extend_from_slice(piece));
    }

    /// Gives back the first buffer of `chain`, and returns whether there was one.
    pub fn pop_front(&mut self, chain: &mut Chain) -> bool {
        let (pool, freed) = (&mut *self.pool, chain.first);
        let Some(buffer) = pool.buffers.get_mut(freed as usize) else {
            return false;
        };
        chain.len -= u32::from(buffer.len);
        chain.first = std::mem::replace(&mut buffer.next, pool.first_free);
        if chain.first == NONE {
            chain.last = NONE;
        }
        pool.first_free = freed;
        pool.held[self.account] -= 1;
        pool.used -= 1;
        true
    }

    pub fn clear(&mut self, chain: &mut Chain) {
        while self.pop_front(chain) {}
    }
}
