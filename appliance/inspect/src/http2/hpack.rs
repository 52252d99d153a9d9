//! Decodes a header block (RFC 7541, 5 and 6).

use super::huffman;
use super::table::{StoredTable, Table};
use crate::Refusal;
use crate::context::{Header, MAX_HEAD, MAX_HEADERS, require};
use crate::pool::Lease;

/// How many bytes of headers each byte of a segment may decode to, beyond one whole head. One byte
/// can stand for a whole table entry, so without a limit a small packet could keep a worker busy.
/// The shortest request that names all of a 4 KiB table stays below it.
const MAX_EXPANSION: usize = 384;

/// A worker's one decoder. It serves one segment at a time.
pub struct Decoder {
    table: Table,
    /// Whether `table` is that of the current segment's connection.
    is_loaded: bool,
    /// How many more bytes the current segment may decode to.
    budget: usize,
    /// The last block's names and values, one after another.
    text: Vec<u8>,
    /// For each field: where its name starts, where its value starts, and where that ends.
    fields: Vec<[u32; 3]>,
}

impl Decoder {
    pub fn new() -> Self {
        Self {
            table: Table::new(),
            is_loaded: false,
            budget: 0,
            text: Vec::with_capacity(MAX_HEAD),
            fields: Vec::with_capacity(MAX_HEADERS),
        }
    }

    pub fn begin_segment(&mut self, len: usize) {
        (self.is_loaded, self.budget) = (false, MAX_HEAD + len * MAX_EXPANSION);
    }

    pub(super) fn load(&mut self, stored: &StoredTable, pool: &Lease<'_>) {
        if !std::mem::replace(&mut self.is_loaded, true) {
            self.table.load(stored, pool);
        }
    }

    pub(super) fn end_segment(
        &self,
        stored: &mut StoredTable,
        pool: &mut Lease<'_>,
    ) -> Result<(), Refusal> {
        match self.is_loaded {
            true => self.table.store(stored, pool),
            false => Ok(()),
        }
    }

    /// The fields of the block that was decoded last.
    pub(super) fn fields(&self) -> impl ExactSizeIterator<Item = Header<'_>> {
        self.fields.iter().map(|field| field_in(&self.text, *field))
    }

    pub(super) fn decode(&mut self, mut block: &[u8]) -> Result<(), Refusal> {
        self.text.clear();
        self.fields.clear();
        while let Some(&first) = block.first() {
            match first {
                0x80.. => self.field(&mut block, 7, true).map(drop)?,
                0x40.. => {
                    let field = self.field(&mut block, 6, false)?;
                    self.table.insert(field_in(&self.text, field));
                }
                0x20.. => {
                    require(self.fields.is_empty())?;
                    self.table.resize(integer(&mut block, 5)?)?;
                }
                _ => self.field(&mut block, 4, false).map(drop)?,
            }
        }
        self.budget = (self.budget.checked_sub(self.text.len())).ok_or(Refusal::TooLarge)?;
        Ok(())
    }

    /// Decodes one field, whose index has `bits` bits in the first byte.
    fn field(
        &mut self,
        block: &mut &[u8],
        bits: u32,
        is_value_indexed: bool,
    ) -> Result<[u32; 3], Refusal> {
        if self.fields.len() == MAX_HEADERS {
            return Err(Refusal::TooLarge);
        }
        let entry = match integer(block, bits)? {
            0 if !is_value_indexed => None,
            index => Some(self.table.get(index).ok_or(Refusal::Ambiguous)?),
        };
        let (text, start) = (&mut self.text, self.fields.last().map_or(0, |last| last[2]));
        match entry {
            Some((name, _)) => append(name, text)?,
            None => string(block, text)?,
        }
        let middle = text.len() as u32;
        match entry {
            Some((_, value)) if is_value_indexed => append(value, text)?,
            _ => string(block, text)?,
        }
        let field = [start, middle, text.len() as u32];
        self.fields.push(field);
        Ok(field)
    }
}

fn field_in(text: &[u8], field: [u32; 3]) -> Header<'_> {
    let [start, middle, end] = field.map(|at| at as usize);
    (&text[start..middle], &text[middle..end])
}

fn append(bytes: &[u8], text: &mut Vec<u8>) -> Result<(), Refusal> {
    if text.len() + bytes.len() > MAX_HEAD {
        return Err(Refusal::TooLarge);
    }
    text.extend_from_slice(bytes);
    Ok(())
}

fn string(block: &mut &[u8], text: &mut Vec<u8>) -> Result<(), Refusal> {
    let is_coded = block.first().is_some_and(|first| first & 0x80 != 0);
    let len = integer(block, 7)?;
    let bytes = block.split_off(..len).ok_or(Refusal::Ambiguous)?;
    match is_coded {
        true => huffman::decode(bytes, text, MAX_HEAD),
        false => append(bytes, text),
    }
}

fn integer(block: &mut &[u8], bits: u32) -> Result<usize, Refusal> {
    let mut next =
        || (block.split_off_first().map(|it| usize::from(*it))).ok_or(Refusal::Ambiguous);
    let most = (1 << bits) - 1;
    let mut value = next()? & most;
    if value < most {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Refusal::TooLarge)
}
