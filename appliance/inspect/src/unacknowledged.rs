//! The bytes that were read and that the server has not acknowledged.
//!
//! The server may have discarded their first copy, for a bad checksum say, and would then take a
//! second. So a second copy passes only if it is equal.
//!
//! Each buffer holds whole records: the low 32 bits of an offset, a length, and that many bytes.
//! Offsets rise, so a search passes over a buffer by looking at the first record of the next.

use crate::Refusal;
use crate::pool::{CAPACITY, Chain, Lease};
use crate::segment::offset_of;

const HEADER_LEN: usize = 5;
const _: () = assert!(CAPACITY - HEADER_LEN <= u8::MAX as usize);

/// Past this many bytes, the client must wait for the server. It is room for four of the largest
/// heads.
const MAX_LEN: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct Unacknowledged {
    records: Chain,
    /// The offset after the last record.
    end: i64,
}

impl Unacknowledged {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.records.len() >= MAX_LEN
    }

    pub fn add(&mut self, at: i64, mut bytes: &[u8], pool: &mut Lease<'_>) -> Result<(), Refusal> {
        self.end = at;
        while !bytes.is_empty() {
            if pool.room(&self.records) <= HEADER_LEN {
                pool.grow(&mut self.records)?;
            }
            let len = bytes.len().min(pool.room(&self.records) - HEADER_LEN);
            let [a, b, c, d] = (self.end as u32).to_le_bytes();
            pool.append(&mut self.records, &[a, b, c, d, len as u8])?;
            pool.append(&mut self.records, &bytes[..len])?;
            (self.end, bytes) = (self.end + len as i64, &bytes[len..]);
        }
        Ok(())
    }

    /// Frees the buffers that hold only bytes before `acked`.
    #[inline]
    pub fn acknowledge(&mut self, acked: i64, pool: &mut Lease<'_>) {
        if acked >= self.end {
            return self.clear(pool);
        }
        loop {
            let second = pool.pieces(&self.records).nth(1);
            if !second.is_some_and(|second| self.starts_by(second, acked)) {
                return;
            }
            pool.pop_front(&mut self.records);
        }
    }

    pub fn clear(&mut self, pool: &mut Lease<'_>) {
        pool.clear(&mut self.records);
    }

    /// Checks the part from `from` to `to` of a payload that starts at offset `start`.
    #[inline]
    pub fn compare(
        &self,
        (from, to): (i64, i64),
        (start, payload): (i64, &[u8]),
        pool: &Lease<'_>,
    ) -> Result<(), Refusal> {
        if from >= to.min(self.end) {
            return Ok(());
        }
        let mut buffers = pool.pieces(&self.records).peekable();
        while let Some(buffer) = buffers.next() {
            if (buffers.peek()).is_some_and(|next| self.starts_by(next, from)) {
                continue;
            }
            for (at, kept) in self.records_in(buffer) {
                if at >= to {
                    return Ok(());
                }
                let (first, last) = (at.max(from), to.min(at + kept.len() as i64));
                if first >= last {
                    continue;
                }
                let range = |base: i64| (first - base) as usize..(last - base) as usize;
                if *payload.get(range(start)).ok_or(Refusal::Truncated)? != kept[range(at)] {
                    return Err(Refusal::Changed);
                }
            }
        }
        Ok(())
    }

    fn starts_by(&self, buffer: &[u8], offset: i64) -> bool {
        (self.records_in(buffer).next()).is_some_and(|(at, _)| at <= offset)
    }

    fn records_in<'b>(&self, mut buffer: &'b [u8]) -> impl Iterator<Item = (i64, &'b [u8])> {
        let end = self.end;
        std::iter::from_fn(move || {
            let (&[a, b, c, d, len], rest) = buffer.split_first_chunk()?;
            let (bytes, rest) = rest.split_at_checked(len.into())?;
            buffer = rest;
            Some((offset_of(u32::from_le_bytes([a, b, c, d]), 0, end), bytes))
        })
    }
}
