//! The deflate lens. It undoes the Huffman coding and nothing else, so it needs no chunk but its own, and
//! coding the tokens again is exact whatever the encoder was.
//!
//! Any bytes have a view, under any [`Guide`], and come back from it. A wrong guide only makes a view that
//! resembles nothing. Bases are viewed anew at each read, so every rule of `view` is part of the stored format.

mod header;
mod rebuild;
mod search;
mod view;

use serde::{Deserialize, Serialize};

use self::{
    header::{Header, MAX_HEADER_BYTES, low_bits, peek},
    view::read_token,
};
pub use self::{rebuild::rebuild, search::block as find_block, view::view};

/// In a view, a byte below this is a literal. After it comes a higher literal, or one of the four kinds.
const ESCAPE: u8 = 0x7F;
/// With the distance's high bits. Its low bits and the length follow.
const MATCH: u8 = 0x80;
const END: u8 = 0;
/// These three are followed by a number of bits, in three bytes, and by the bits.
const RAW: u8 = 1;
const HEADER: u8 = 2;
/// A header that is in force, but is not in the chunk.
const TABLE: u8 = 3;

/// Tokens stop when the view is twice the chunk's size. The rest is taken as it is.
pub const fn max_view_bytes(chunk_bytes: usize) -> usize {
    3 * chunk_bytes + 2 * MAX_HEADER_BYTES + 64
}

/// How a chunk begins, as far as its own bytes do not tell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Guide {
    /// The bit at which tokens begin, or a block does if there is no header. `None` outside a stream.
    pub start: Option<u32>,
    /// The header of the block that the chunk begins in.
    pub header: Vec<u8>,
}

/// What a view has met. `Survey` in deflate_view.cuh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Survey {
    pub view_bytes: u32,
    /// Those of the chunk that became tokens.
    pub coded_bits: u32,
    /// The first with codes of its own.
    pub first_header: u32,
    /// The one in force at the chunk's end, or the next if that is not all in the chunk.
    pub last_header: u32,
    /// Where the token begins that the chunk ends in.
    pub last_token: u32,
}

impl Survey {
    pub const NONE: u32 = u32::MAX;
    /// The guide's header is still in force.
    pub const UNCHANGED: u32 = u32::MAX - 1;

    pub fn is_worth_a_lens(&self, chunk_bytes: usize) -> bool {
        2 * self.coded_bits as usize >= chunk_bytes
    }
}

impl Default for Survey {
    fn default() -> Self {
        Self {
            view_bytes: 0,
            coded_bits: 0,
            first_header: Self::NONE,
            last_header: Self::NONE,
            last_token: Self::NONE,
        }
    }
}

impl Guide {
    pub fn at_block(bit: usize) -> Self {
        Self { start: u32::try_from(bit).ok(), header: Vec::new() }
    }

    pub fn is_possible(&self) -> bool {
        self.header.len() <= MAX_HEADER_BYTES && self.start.is_none_or(|bit| bit < 1 << 24)
    }

    /// The guide of `next`, if it follows `chunk`, of which this guide has made `survey`.
    pub fn for_next(&self, survey: &Survey, chunk: &[u8], next: &[u8]) -> Self {
        self.follow(survey, chunk, next).unwrap_or_default()
    }

    fn follow(&self, survey: &Survey, chunk: &[u8], next: &[u8]) -> Option<Self> {
        let chunk_bits = 8 * chunk.len();
        let across = |bit: usize| {
            Some(Vec::from_iter(chunk.get(bit / 8..)?.iter().chain(next).take(MAX_HEADER_BYTES).copied()))
        };
        let (source, start, chunk_end) = match survey.last_header as usize {
            _ if survey.last_header == Survey::NONE => return None,
            _ if survey.last_header == Survey::UNCHANGED => (self.header.clone(), 0, usize::MAX),
            bit if bit >= chunk_bits => return Some(Self::at_block(bit - chunk_bits)),
            bit => (across(bit)?, bit % 8, chunk_bits - bit / 8 * 8),
        };
        let Header { is_final, end, codes } = Header::parse(&source, start)?;
        let after_block = |bit: usize| (!is_final).then(|| Self::at_block(bit));
        let Some(codes) = codes else { return after_block(end.checked_sub(chunk_end)?) };
        let first_token = match survey.last_token as usize {
            bit if bit <= chunk_bits => {
                let (bytes, _, width) = read_token(&codes, peek(&across(bit)?, bit % 8))?;
                let after = (bit + width as usize).checked_sub(chunk_bits)?;
                if bytes[..2] == [ESCAPE, END] {
                    return after_block(after);
                }
                after
            }
            // Even from inside a token, a Huffman code mostly finds its step again.
            _ => end.saturating_sub(chunk_end),
        };
        let byte = |at: usize| low_bits(peek(&source, at), (end - at).min(8) as u32) as u8;
        Some(Self { start: Some(first_token as u32), header: (start..end).step_by(8).map(byte).collect() })
    }
}

/// Finds the guides of chunks that mostly follow one another, such as those of consecutive slots.
#[derive(Default)]
pub struct Walker<'a> {
    last: Option<(&'a [u8], Guide, Survey)>,
    chunks_without_deflate: usize,
}

impl<'a> Walker<'a> {
    /// A search costs more than a view, so noise is searched only in every so many chunks.
    const NOISE_STRIDE: usize = 8;

    /// Leaves the chunk's view in `room`.
    pub fn step(&mut self, chunk: &'a [u8], room: &mut Vec<u8>) -> (Guide, Survey) {
        let follow = |(last, guide, survey): (_, Guide, Survey)| guide.for_next(&survey, last, chunk);
        let mut guide = self.last.take().map(follow).unwrap_or_default();
        let mut survey = view(chunk, &guide, room);
        let is_in_step = survey.first_header != Survey::NONE && survey.coded_bits as usize >= 7 * chunk.len();
        let missed = self.chunks_without_deflate;
        if !is_in_step
            && (missed < 2 || missed.is_multiple_of(Self::NOISE_STRIDE) || survey.coded_bits > 0)
            && let Some(bit) = find_block(chunk, survey.first_header as usize)
        {
            guide = Guide::at_block(bit);
            survey = view(chunk, &guide, room);
        }
        self.chunks_without_deflate = if survey.coded_bits == 0 { missed + 1 } else { 0 };
        self.last = Some((chunk, guide.clone(), survey));
        (guide, survey)
    }

    /// The next chunk does not follow the last.
    pub fn skip(&mut self) {
        self.last = None;
    }
}
