//! HPACK's static and dynamic tables (RFC 7541, 2.3).
//!
//! Between segments a connection's dynamic table lies in the pool. It is copied into the worker's
//! one [`Table`] for a segment that has headers, and back if they changed it.

use std::collections::VecDeque;

use crate::Refusal;
use crate::context::Header;
use crate::pool::{Chain, Lease};

/// The largest dynamic table. Servers offer 4 KiB unless they are told otherwise.
const MAX_SIZE: usize = 64 << 10;
/// What an entry counts for beyond its text (RFC 7541, 4.1).
const OVERHEAD: usize = 32;
/// An entry is stored as two 16-bit lengths, its name and its value.
const LENGTHS: usize = 4;

/// RFC 7541, appendix A.
#[rustfmt::skip]
const STATIC: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"),
    (":path", "/index.html"), (":scheme", "http"), (":scheme", "https"), (":status", "200"),
    (":status", "204"), (":status", "206"), (":status", "304"), (":status", "400"),
    (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""),
    ("accept", ""), ("access-control-allow-origin", ""), ("age", ""), ("allow", ""),
    ("authorization", ""), ("cache-control", ""), ("content-disposition", ""),
    ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""),
    ("date", ""), ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""),
    ("if-match", ""), ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""),
    ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""), ("location", ""),
    ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""),
    ("via", ""), ("www-authenticate", ""),
];

/// A connection's dynamic table, between segments.
#[derive(Debug)]
pub struct StoredTable {
    pub entries: Chain,
    max_size: u32,
}

impl Default for StoredTable {
    fn default() -> Self {
        Self {
            entries: Chain::default(),
            max_size: 4096,
        }
    }
}

pub struct Table {
    /// The entries, oldest first, after any that were evicted.
    bytes: Vec<u8>,
    /// Where each entry starts, newest first.
    starts: VecDeque<usize>,
    size: usize,
    max_size: usize,
    has_changed: bool,
}

impl Table {
    pub fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(2 * MAX_SIZE),
            starts: VecDeque::with_capacity(MAX_SIZE / OVERHEAD),
            size: 0,
            max_size: 0,
            has_changed: false,
        }
    }

    pub fn load(&mut self, stored: &StoredTable, pool: &Lease<'_>) {
        pool.copy(&stored.entries, &mut self.bytes);
        self.starts.clear();
        (self.size, self.max_size, self.has_changed) = (0, stored.max_size as usize, false);
        let mut at = 0;
        while at < self.bytes.len() {
            let len = self.text_len(at);
            self.starts.push_front(at);
            (self.size, at) = (self.size + len + OVERHEAD, at + LENGTHS + len);
        }
    }

    pub fn store(&self, stored: &mut StoredTable, pool: &mut Lease<'_>) -> Result<(), Refusal> {
        if !self.has_changed {
            return Ok(());
        }
        stored.max_size = self.max_size as u32;
        pool.clear(&mut stored.entries);
        pool.append(&mut stored.entries, &self.bytes[self.oldest()..])
    }

    pub fn get(&self, index: usize) -> Option<Header<'_>> {
        match STATIC.get(index.checked_sub(1)?) {
            Some((name, value)) => Some((name.as_bytes(), value.as_bytes())),
            None => Some(self.entry(*self.starts.get(index - 1 - STATIC.len())?)),
        }
    }

    pub fn resize(&mut self, max_size: usize) -> Result<(), Refusal> {
        if max_size > MAX_SIZE {
            return Err(Refusal::TooLarge);
        }
        self.max_size = max_size;
        self.make_room(0);
        Ok(())
    }

    /// An entry that is larger than the table empties it (RFC 7541, 4.4).
    pub fn insert(&mut self, (name, value): Header<'_>) {
        let size = name.len() + value.len() + OVERHEAD;
        self.make_room(size);
        if size > self.max_size {
            return;
        }
        if self.bytes.len() + size > 2 * MAX_SIZE {
            let evicted = self.oldest();
            self.bytes.drain(..evicted);
            self.starts.iter_mut().for_each(|start| *start -= evicted);
        }
        self.starts.push_front(self.bytes.len());
        let [name_len, value_len] = [name, value].map(|text| (text.len() as u16).to_le_bytes());
        for part in [&name_len, &value_len, name, value] {
            self.bytes.extend_from_slice(part);
        }
        self.size += size;
    }

    fn make_room(&mut self, size: usize) {
        self.has_changed = true;
        while self.size + size > self.max_size
            && let Some(oldest) = self.starts.pop_back()
        {
            self.size -= self.text_len(oldest) + OVERHEAD;
        }
    }

    fn oldest(&self) -> usize {
        self.starts.back().copied().unwrap_or(self.bytes.len())
    }

    fn entry(&self, at: usize) -> Header<'_> {
        let (lengths, text) = self.bytes[at..].split_at(LENGTHS);
        let len = |at: usize| usize::from(u16::from_le_bytes([lengths[at], lengths[at + 1]]));
        text[..len(0) + len(2)].split_at(len(0))
    }

    fn text_len(&self, at: usize) -> usize {
        let (name, value) = self.entry(at);
        name.len() + value.len()
    }
}
