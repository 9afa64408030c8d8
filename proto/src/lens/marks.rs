//! Marks: a few places in a chunk, chosen by what lies there, that a similar chunk is likely to have too.
//! They are stored, so a change here would only lose the way to older bases.

use super::floats::Elements;

pub const MAX_MARKS: usize = 48;
const SCRAMBLER: u64 = 0x9E37_79B1_85EB_CA87;
const VIEW_WINDOW_BYTES: usize = 32;
const VIEW_BITS: u32 = 12;
const SIGNS: u32 = 48;
const SIGN_BITS: u32 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub offset: u32,
    pub key: u64,
}

/// A hash of 32 bytes of tokens, about every 4 KiB. Longer runs seldom survive a change nearby.
pub fn of_view(view: &[u8]) -> Vec<Mark> {
    let word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    let mut marks = Vec::new();
    for (offset, window) in view.windows(VIEW_WINDOW_BYTES).enumerate() {
        if word(window).wrapping_mul(SCRAMBLER) >> (64 - VIEW_BITS) == 1 && marks.len() < MAX_MARKS {
            let mix = |key: u64, bytes| (key.rotate_left(29) ^ word(bytes)).wrapping_mul(SCRAMBLER);
            marks.push(Mark { offset: offset as u32, key: window.chunks(8).fold(0, mix) });
        }
    }
    marks
}

/// The signs of 48 elements in a row, about every 4,096. Tuning a model changes nearly every weight, but
/// few of their signs, and this needs no knowledge of the file around them.
pub fn of_floats(chunk: &[u8], elements: Elements) -> Vec<Mark> {
    let width = usize::from(elements.width);
    let tops = chunk.iter().enumerate().skip(width - 1 - usize::from(elements.lead)).step_by(width);
    let (mut signs, mut marks) = (0u64, Vec::new());
    for (offset, &top) in tops {
        signs = (signs << 1 | u64::from(top >> 7)) & ((1 << SIGNS) - 1);
        let key = signs.wrapping_mul(SCRAMBLER);
        if key >> (64 - SIGN_BITS) == 2
            && offset >= SIGNS as usize * width
            && (SIGNS / 4..=SIGNS * 3 / 4).contains(&signs.count_ones())
            && marks.len() < MAX_MARKS
        {
            marks.push(Mark { offset: offset as u32, key });
        }
    }
    marks
}
