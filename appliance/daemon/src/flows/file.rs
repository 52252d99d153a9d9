//! The file of saved flows. It is stored state, so a change needs a new [`VERSION`].
//!
//! It is made of 128-byte cells: a header, the sides' cluster names as JSON, and then a fixed place
//! for each slot of each worker. Every cell ends in a CRC-32C of its other bytes, seeded with its
//! position. No cell crosses a page, so a killed process leaves each one old or new. The file
//! grows before its header says so, and is therefore whole at every moment. Numbers are
//! little-endian.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use picket_control::{Encoded, SideNames};
use picket_engine::Record;

/// The file's name in `runtime_dir`.
pub const NAME: &str = "flows";

const MAGIC: [u8; 12] = *b"picket flows";
const VERSION: u32 = 1;
const _: () = assert!(Record::VERSION == 1);

pub const CELL: usize = 128;
type Contents = [u8; CELL - 4];

/// The workers' slots are interleaved in runs of this many, so the file grows with the slots in
/// use.
const RUN: u64 = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 12],
    version: [u8; 4],
    /// The number of cells, including the header.
    cells: [u8; 8],
    name_cells: [u8; 8],
    reserved: [u8; 92],
}

/// All zeros if the slot is vacant.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    record: Encoded,
    /// Unix time in seconds.
    saved: [u8; 8],
    reserved: [u8; 4],
}

fn checksum(position: u64, contents: &[u8]) -> [u8; 4] {
    crc32c::crc32c_append(position as u32, contents).to_le_bytes()
}

pub struct Writer {
    file: File,
    workers: u64,
    name_cells: u64,
    cells: u64,
    /// Consecutive cells that are not yet written, and the position after them.
    run: Vec<u8>,
    run_end: u64,
}

impl Writer {
    pub fn create(path: &Path, sides: &SideNames, workers: usize) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut names = serde_json::to_vec(sides)?;
        names.resize(names.len().next_multiple_of(size_of::<Contents>()), b' ');
        let (names, _) = names.as_chunks();
        let mut writer = Self {
            file: options.open(path)?,
            workers: workers as u64,
            name_cells: names.len() as u64,
            cells: 1 + names.len() as u64,
            run: Vec::new(),
            run_end: 0,
        };
        for (position, contents) in (1..).zip(names) {
            writer.put(position, contents)?;
        }
        writer.write_header()?;
        Ok(writer)
    }

    /// Sets what one slot holds, by the next [`Writer::flush`] at the latest.
    pub fn set(
        &mut self,
        (worker, slot): (usize, u32),
        flow: Option<&Encoded>,
        now: Duration,
    ) -> io::Result<()> {
        let (first, slot) = (1 + self.name_cells, u64::from(slot));
        let row = first + slot / RUN * RUN * self.workers;
        let position = row + worker as u64 * RUN + slot % RUN;
        if position >= self.cells {
            self.grow(row + RUN * self.workers)?;
        }
        let entry = flow.map_or(Entry::zeroed(), |record| Entry {
            record: *record,
            saved: now.as_secs().to_le_bytes(),
            reserved: [0; 4],
        });
        self.put(position, bytemuck::cast_ref(&entry))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let start = self.run_end * CELL as u64 - self.run.len() as u64;
        self.file.write_all_at(&self.run, start)?;
        self.run.clear();
        Ok(())
    }

    fn put(&mut self, position: u64, contents: &Contents) -> io::Result<()> {
        if position != self.run_end {
            self.flush()?;
        }
        self.run.extend_from_slice(contents);
        self.run.extend(checksum(position, contents));
        self.run_end = position + 1;
        Ok(())
    }

    fn grow(&mut self, cells: u64) -> io::Result<()> {
        for position in self.cells..cells {
            self.put(position, &Contents::zeroed())?;
        }
        self.cells = cells;
        self.write_header()
    }

    fn write_header(&mut self) -> io::Result<()> {
        let header = Header {
            magic: MAGIC,
            version: VERSION.to_le_bytes(),
            cells: self.cells.to_le_bytes(),
            name_cells: self.name_cells.to_le_bytes(),
            ..Header::zeroed()
        };
        self.put(0, bytemuck::cast_ref(&header))?;
        self.flush()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a file of saved flows")]
    Foreign,
    #[error("it has version {0}, and this picket reads version {VERSION}")]
    Version(u32),
    #[error("it is cut short")]
    Short,
    #[error("it is damaged near byte {}", .0 * CELL as u64)]
    Damaged(u64),
    #[error(transparent)]
    Io(io::Error),
}

fn next_cell(from: &mut impl Read) -> Result<(Contents, [u8; 4]), ReadError> {
    let mut cell = (Contents::zeroed(), [0; 4]);
    let read = from.read_exact(&mut cell.0);
    match read.and_then(|()| from.read_exact(&mut cell.1)) {
        Ok(()) => Ok(cell),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(ReadError::Short),
        Err(error) => Err(ReadError::Io(error)),
    }
}

fn checked(position: u64, (contents, sum): (Contents, [u8; 4])) -> Result<Contents, ReadError> {
    let is_intact = sum == checksum(position, &contents);
    is_intact
        .then_some(contents)
        .ok_or(ReadError::Damaged(position))
}

/// Returns the sides that the flows refer to, and the flows aged to Unix time `now`.
pub fn read(from: impl Read, now: Duration) -> Result<(SideNames, Vec<Record>), ReadError> {
    let mut from = BufReader::with_capacity(1 << 18, from);
    let first = next_cell(&mut from)?;
    let header: Header = bytemuck::cast(first.0);
    match (header.magic, u32::from_le_bytes(header.version)) {
        (MAGIC, VERSION) => checked(0, first)?,
        (MAGIC, other) => return Err(ReadError::Version(other)),
        _ => return Err(ReadError::Foreign),
    };
    let (mut names, mut flows) = (Vec::new(), Vec::new());
    // Growing would copy the flows. If the header asks for too much, the file proves to be short.
    let _ = flows.try_reserve(u64::from_le_bytes(header.cells) as usize);
    for position in 1..u64::from_le_bytes(header.cells) {
        let contents = checked(position, next_cell(&mut from)?)?;
        if position <= u64::from_le_bytes(header.name_cells) {
            names.extend(contents);
        } else if contents != Contents::zeroed() {
            let entry: Entry = bytemuck::cast(contents);
            let flow = Record::decode(&entry.record).ok_or(ReadError::Damaged(position))?;
            let saved = Duration::from_secs(u64::from_le_bytes(entry.saved));
            flows.push(flow.aged(now.saturating_sub(saved)));
        }
    }
    let sides = serde_json::from_slice(&names).map_err(|_| ReadError::Damaged(1))?;
    Ok((sides, flows))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use picket_engine::Phase;

    use super::*;

    const SAVED: Duration = Duration::from_secs(1_800_000_000);

    /// An established connection from 10.1.0.10:40000 on side 0 to 10.2.0.20:443 on side 1.
    const RECORD: &str = "0406000101000200\
        0a01000a0000000000000000000000000a020014000000000000000000000000\
        409cbb01000000003c0000000500000009000000\
        e803000000000000d0070000000000001100000022000000\
        6400000064000000f6010701c8000000c8000000f601070100000000";

    fn record() -> Encoded {
        let bytes = hex::decode(RECORD).unwrap();
        bytes.try_into().unwrap()
    }

    fn sample() -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sides = vec![vec!["east".into()], vec!["west".into(), "north".into()]];
        let mut writer = Writer::create(file.path(), &sides, 2).unwrap();
        writer.set((0, 7), Some(&record()), SAVED).unwrap();
        writer.set((1, 3), Some(&record()), SAVED).unwrap();
        writer.set((0, 7), None, SAVED).unwrap();
        writer.flush().unwrap();
        fs::read(file.path()).unwrap()
    }

    #[test]
    fn version_1_has_these_bytes() {
        let bytes = sample();
        let cells: Vec<_> = bytes.chunks(CELL).map(hex::encode).collect();
        let header = "7069636b657420666c6f77730100000002020000000000000100000000000000";
        let names = hex::encode(format!("{:124}", r#"[["east"],["west","north"]]"#));
        let entry = format!("{}00d2496b0000000000000000", hex::encode(record()));
        assert_eq!(cells.len(), 2 + 512);
        assert_eq!(cells[0], format!("{header:0<248}0e7c01df"));
        assert_eq!(cells[1], format!("{names}b9c7b72c"));
        assert_eq!(cells[2 + 7], format!("{:0<248}b0f4800d", ""));
        assert_eq!(cells[2 + 256 + 3], format!("{entry}6fd2176b"));

        let (sides, flows) = read(&bytes[..], SAVED + Duration::from_secs(10)).unwrap();
        assert_eq!(sides, [vec!["east"], vec!["west", "north"]]);
        let [flow] = flows[..] else {
            panic!("{flows:?}");
        };
        assert_eq!(flow.source().to_string(), "10.1.0.10:40000");
        assert_eq!(flow.destination().to_string(), "10.2.0.20:443");
        assert_eq!(flow.phase(), Phase::TcpEstablished);
        assert_eq!([flow.age().as_secs(), flow.idle().as_secs()], [70, 15]);
        assert_eq!((flow.packets(), flow.bytes()), (9, [1000, 2000]));
        assert_eq!(flow.tokens(), [0x11, 0x22]);
        assert_eq!(Record::decode(&record()).unwrap().encode(), record());
    }

    #[test]
    fn every_kind_of_damage_is_noticed() {
        let bytes = sample();
        let error = |bytes: &[u8]| read(bytes, SAVED).unwrap_err();
        for at in (0..3 * CELL).chain((0..bytes.len()).step_by(997)) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 4;
            error(&flipped);
            assert!(matches!(error(&bytes[..at]), ReadError::Short));
        }
        let mut wiped = bytes.clone();
        wiped[261 * CELL..][..CELL].fill(0);
        assert!(matches!(error(&wiped), ReadError::Damaged(261)));
        let mut later = bytes;
        later[12] = 2;
        assert!(matches!(error(&later), ReadError::Version(2)));
    }
}
