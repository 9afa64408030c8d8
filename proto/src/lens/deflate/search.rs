//! Finds deflate in bytes of which nothing else is known: where a stream begins, or where any block does.

use super::header::{Header, low_bits, peek};

const MAX_GZIP_TEXT_BYTES: usize = 256;

/// Where the first gzip member or deflated zip entry whose own header begins at `from` or later has its data.
pub fn stream(chunk: &[u8], from: usize) -> Option<usize> {
    let candidates = memchr::memchr2_iter(0x8B, b'K', chunk.get(from + 1..)?);
    candidates.map(|at| from + at).find_map(|start| Some(start + wrapper_bytes(&chunk[start..])?))
}

fn wrapper_bytes(bytes: &[u8]) -> Option<usize> {
    let number = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    match *bytes.first_chunk()? {
        [b'P', b'K', 3, 4] if number(8)? == 8 => Some(30 + number(26)? + number(28)?),
        [0x1F, 0x8B, 8, flags @ 0..32] => {
            let mut length = if flags & 4 == 0 { 10 } else { 12 + number(10)? };
            for _name_or_comment in 0..(flags & 0x18).count_ones() {
                length +=
                    1 + bytes.get(length..)?.iter().take(MAX_GZIP_TEXT_BYTES).position(|&it| it == 0)?;
            }
            Some(length + usize::from(flags & 2))
        }
        _ => None,
    }
}

/// What four lengths of three bits each take of a code that has room for 128.
static SHARES: [u16; 1 << 12] = {
    let (mut shares, mut index) = ([0; 1 << 12], 0);
    while index < 4 * shares.len() {
        shares[index / 4] += (128 >> ((index / 4) >> (3 * (index % 4)) & 7)) & 127;
        index += 1;
    }
    shares
};

/// The first bit below `limit` at which a block begins that has codes of its own and is not a stream's last.
pub fn block(chunk: &[u8], limit: usize) -> Option<usize> {
    const STEP: usize = 48;
    for start in (0..limit.min(8 * chunk.len())).step_by(STEP) {
        let bits = peek(chunk, start);
        // Its first three bits are 0, 0 and 1, and it has fewer than 30 length symbols.
        let mut candidates =
            !bits & !(bits >> 1) & bits >> 2 & !(bits >> 4 & bits >> 5 & bits >> 6 & bits >> 7);
        candidates &= (1 << STEP) - 1;
        while candidates != 0 {
            let bit = start + candidates.trailing_zeros() as usize;
            candidates &= candidates - 1;
            if has_complete_first_code(chunk, bit)
                && Header::parse(chunk, bit).and_then(|it| it.codes).is_some_and(|it| it.are_complete())
            {
                return (bit < limit).then_some(bit);
            }
        }
    }
    None
}

#[inline]
fn has_complete_first_code(chunk: &[u8], bit: usize) -> bool {
    let described = low_bits(peek(chunk, bit + 13), 4) + 4;
    let lengths = peek(chunk, bit + 17) & ((1 << (3 * described)) - 1);
    (0..5).map(|group| SHARES[low_bits(lengths >> (12 * group), 12) as usize]).sum::<u16>() == 128
}
