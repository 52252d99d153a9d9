//! The client's frames. Only frame headers and header blocks are read (RFC 9113, 4.1, 6.2 and 6.10).

use super::fields::judge_block;
use super::hpack::Decoder;
use super::table::StoredTable;
use crate::Refusal;
use crate::context::{Assembly, FixedHeader, Judge, Progress, require};
use crate::pool::Lease;

/// What follows the part of the preface that looks like an HTTP/1 head.
const PREFACE_TAIL: [u8; 6] = *b"SM\r\n\r\n";

const HEADERS: u8 = 1;
const PUSH_PROMISE: u8 = 5;
const CONTINUATION: u8 = 9;

const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_LEN: u32 = 5;

#[derive(Debug)]
enum Part {
    Preface(FixedHeader<6>),
    FrameHeader,
    PadLength,
    Fragment,
}

#[derive(Debug)]
pub struct Frames {
    part: Part,
    header: FixedHeader<9>,
    /// Of the current HEADERS or CONTINUATION frame: its flags, how much of its fragment of the
    /// block is unread, and the padding after that.
    flags: u8,
    unread: u32,
    padding: u8,
    /// The stream whose header block has begun and not ended, or zero.
    block_stream: u32,
    last_opened: u32,
    table: StoredTable,
}

impl Default for Frames {
    fn default() -> Self {
        Self {
            part: Part::Preface(FixedHeader::default()),
            header: FixedHeader::default(),
            flags: 0,
            unread: 0,
            padding: 0,
            block_stream: 0,
            last_opened: 0,
            table: StoredTable::default(),
        }
    }
}

impl Frames {
    pub fn read(
        &mut self,
        data: &[u8],
        block: &mut Assembly<'_, '_>,
        decoder: &mut Decoder,
        judge: &mut Judge<'_>,
    ) -> Result<Progress, Refusal> {
        let mut fragment = &data[..0];
        let mut progress = match &mut self.part {
            Part::Preface(tail) => {
                let read = tail.fill(data);
                if tail.is_complete() {
                    (tail.bytes == PREFACE_TAIL)
                        .then_some(())
                        .ok_or(Refusal::UnknownProtocol)?;
                    self.part = Part::FrameHeader;
                }
                Progress::read(read)
            }
            Part::FrameHeader => {
                let read = self.header.fill(data);
                let skip = match self.header.is_complete() {
                    true => self.begin_frame()?,
                    false => 0,
                };
                Progress { read, skip }
            }
            Part::PadLength => {
                self.padding = data[0];
                let skip = self.begin_fragment(1 + u32::from(self.padding))?;
                Progress { read: 1, skip }
            }
            Part::Fragment => {
                fragment = &data[..data.len().min(self.unread as usize)];
                self.unread -= fragment.len() as u32;
                Progress::read(fragment.len())
            }
        };
        let ends_frame = matches!(self.part, Part::Fragment) && self.unread == 0;
        if ends_frame {
            self.part = Part::FrameHeader;
            progress.skip += u64::from(self.padding);
        }
        if !ends_frame || self.flags & END_HEADERS == 0 {
            return block.add(fragment).map(|()| progress);
        }
        decoder.load(&self.table, block.pool);
        decoder.decode(block.with(fragment)?)?;
        block.clear();
        let stream = std::mem::take(&mut self.block_stream);
        judge_block(decoder, stream > self.last_opened, judge)?;
        self.last_opened = self.last_opened.max(stream);
        Ok(progress)
    }

    /// Acts on a complete frame header, and returns how many bytes to skip.
    fn begin_frame(&mut self) -> Result<u64, Refusal> {
        self.header.restart();
        let [l0, l1, l2, kind, flags, s0, s1, s2, s3] = self.header.bytes;
        let len = u32::from_be_bytes([0, l0, l1, l2]);
        let stream = u32::from_be_bytes([s0 & 0x7f, s1, s2, s3]);
        require(kind != PUSH_PROMISE && (kind == CONTINUATION) == (self.block_stream != 0))?;
        self.flags = match kind {
            HEADERS if stream % 2 == 1 => flags,
            CONTINUATION if stream == self.block_stream => flags & END_HEADERS,
            HEADERS | CONTINUATION => return Err(Refusal::Ambiguous),
            _ => return Ok(len.into()),
        };
        (self.block_stream, self.unread, self.padding) = (stream, len, 0);
        if self.flags & PADDED == 0 {
            return self.begin_fragment(0);
        }
        self.part = Part::PadLength;
        Ok(0)
    }

    /// `padding` is how much of the frame the padding and its length take. Returns how many bytes
    /// to skip before the fragment.
    fn begin_fragment(&mut self, padding: u32) -> Result<u64, Refusal> {
        let priority = PRIORITY_LEN * u32::from(self.flags & PRIORITY != 0);
        self.unread = (self.unread.checked_sub(padding + priority)).ok_or(Refusal::Ambiguous)?;
        self.part = Part::Fragment;
        Ok(priority.into())
    }

    pub fn end_segment(&mut self, decoder: &Decoder, pool: &mut Lease<'_>) -> Result<(), Refusal> {
        decoder.end_segment(&mut self.table, pool)
    }

    pub fn release(&mut self, pool: &mut Lease<'_>) {
        pool.clear(&mut self.table.entries);
    }
}
