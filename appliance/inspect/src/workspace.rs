//! The memory that all of a worker's streams share.

use crate::context::MAX_HEAD;
use crate::http2::Decoder;
use crate::pool::Pool;

pub struct Workspace {
    pub(crate) pool: Pool,
    /// Where the pieces of a head are joined.
    pub(crate) joined: Vec<u8>,
    pub(crate) decoder: Decoder,
}

impl Workspace {
    /// Each of `accounts` may hold `percent` of the `buffers` that the others leave.
    pub fn new(buffers: usize, accounts: usize, percent: usize) -> Self {
        Self {
            pool: Pool::new(buffers, accounts, percent),
            joined: Vec::with_capacity(MAX_HEAD),
            decoder: Decoder::new(),
        }
    }

    pub fn buffers_used(&self) -> usize {
        self.pool.used()
    }
}
