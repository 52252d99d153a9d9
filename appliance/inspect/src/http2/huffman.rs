//! HPACK's Huffman code (RFC 7541, appendix B). It is canonical: codes are given out in order of
//! length and then of symbol, so the lengths define it.

use crate::Refusal;
use crate::context::require;

/// The length in bits of each byte's code. The 30-bit code of all ones is the end of the string.
#[rustfmt::skip]
const LENGTHS: [u8; 256] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
];

/// The codes of one length.
#[derive(Clone, Copy)]
struct Run {
    first_code: u32,
    count: u32,
    /// The position of its first symbol in [`Code::symbols`].
    start: u32,
}

struct Code {
    /// By length.
    runs: [Run; 31],
    symbols: [u8; 256],
}

static CODE: Code = {
    let empty = Run {
        first_code: 0,
        count: 0,
        start: 0,
    };
    let (mut runs, mut symbols) = ([empty; 31], [0; 256]);
    let (mut len, mut code, mut placed) = (1, 0, 0);
    while len < runs.len() {
        (runs[len].first_code, runs[len].start) = (code, placed);
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == len {
                symbols[placed as usize] = symbol as u8;
                (placed, runs[len].count) = (placed + 1, runs[len].count + 1);
            }
            symbol += 1;
        }
        (code, len) = ((code + runs[len].count) << 1, len + 1);
    }
    Code { runs, symbols }
};

/// Appends the decoded string to `out`, which may grow to `limit` bytes.
pub fn decode(coded: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Refusal> {
    // The unread bits are the highest `len` of `bits`.
    let (mut bits, mut len, mut bytes) = (0u64, 0, coded.iter());
    loop {
        while len <= 56
            && let Some(byte) = bytes.next()
        {
            (bits, len) = (bits | u64::from(*byte) << (56 - len), len + 8);
        }
        let found = (5..=len.min(30)).find_map(|code_len: usize| {
            let run = CODE.runs[code_len];
            let rank = ((bits >> (64 - code_len)) as u32).wrapping_sub(run.first_code);
            (rank < run.count).then(|| (code_len, CODE.symbols[(run.start + rank) as usize]))
        });
        let Some((code_len, symbol)) = found else {
            // What is left must be padding: less than a byte, and all ones.
            return require(len < 8 && bits.leading_ones() as usize == len);
        };
        if out.len() >= limit {
            return Err(Refusal::TooLarge);
        }
        out.push(symbol);
        (bits, len) = (bits << code_len, len - code_len);
    }
}
