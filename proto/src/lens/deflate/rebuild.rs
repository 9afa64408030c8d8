//! From a view back to its chunk. The view may be damaged in any way; the chunk's id is the check.

use super::{
    END, ESCAPE, HEADER, MATCH, RAW, TABLE,
    header::{Codes, DISTANCE_CODES, END_OF_BLOCK, Header, length_range, low_bits, peek},
};

/// `None` unless the view fills `chunk` exactly.
pub fn rebuild(mut view: &[u8], chunk: &mut [u8]) -> Option<()> {
    let mut writer = Writer { chunk, filled: 0, bits: 0, held: 0 };
    let mut spelling = Spelling::NONE;
    loop {
        view = spelling.write_tokens(view, &mut writer);
        match *view {
            [] => return (writer.filled == writer.chunk.len() && writer.held == 0).then_some(()),
            [ESCAPE, END, ref rest @ ..] => {
                writer.put((spelling.end & 0xFF_FFFF).into(), spelling.end >> 24);
                view = rest;
            }
            [ESCAPE, kind @ (RAW | HEADER | TABLE), low, middle, high, ref rest @ ..] => {
                let count = u32::from_le_bytes([low, middle, high, 0]) as usize;
                let bits;
                (bits, view) = rest.split_at_checked(count.div_ceil(8))?;
                if kind != RAW {
                    spelling = Spelling::of(&Header::parse(bits, 0)?.codes?);
                }
                for bit in (0..count).step_by(32).filter(|_| kind != TABLE) {
                    let width = (count - bit).min(32) as u32;
                    writer.put(low_bits(peek(bits, bit), width).into(), width);
                }
            }
            _ => return None,
        }
    }
}

struct Writer<'a> {
    chunk: &'a mut [u8],
    /// It counts on past the chunk's end, where nothing is written.
    filled: usize,
    bits: u64,
    held: u32,
}

impl Writer<'_> {
    /// Up to 56 bits.
    #[inline(always)]
    fn put(&mut self, bits: u64, width: u32) {
        self.bits |= bits << self.held;
        self.held += width;
        match self.chunk.get_mut(self.filled..self.filled + 8) {
            Some(room) => room.copy_from_slice(&self.bits.to_le_bytes()),
            None => write_near_end(self.chunk, self.filled, self.bits),
        }
        self.filled += self.held as usize / 8;
        self.bits >>= self.held & 56;
        self.held %= 8;
    }
}

#[cold]
fn write_near_end(chunk: &mut [u8], at: usize, bits: u64) {
    chunk.iter_mut().skip(at).zip(bits.to_le_bytes()).for_each(|(byte, value)| *byte = value);
}

/// Each cell has some bits, and their number in its last byte.
struct Spelling {
    /// The literals, and then the lengths with their extra bits.
    literals: [u32; 512],
    distances: [u32; DISTANCE_CODES],
    end: u32,
}

impl Spelling {
    const NONE: Self = Self { literals: [0; _], distances: [0; _], end: 0 };

    fn of(codes: &Codes) -> Self {
        let mut spelling = Self::NONE;
        codes.literals.visit(|symbol, code, width| match symbol {
            0..END_OF_BLOCK => spelling.literals[symbol] = width << 24 | code,
            END_OF_BLOCK => spelling.end = width << 24 | code,
            _ => {
                let Some((least, extra)) = length_range(symbol) else { return };
                // The longest match is always spelt with its own symbol.
                for more in (0..1 << extra).filter(|more| least + more < 255 || extra == 0) {
                    spelling.literals[(256 + least + more) as usize] =
                        (width + extra) << 24 | more << width | code;
                }
            }
        });
        codes.distances.visit(|symbol, code, width| spelling.distances[symbol] = width << 24 | code);
        spelling
    }

    /// Returns the view from the first thing that is not a whole literal or match. It has no branch between those.
    fn write_tokens<'v>(&self, view: &'v [u8], writer: &mut Writer) -> &'v [u8] {
        // A copy, which stays in registers.
        let mut own = Writer { chunk: &mut *writer.chunk, ..*writer };
        let mut at = 0;
        while at < view.len() {
            let word = view.get(at..at + 4).and_then(<[u8]>::first_chunk);
            let word = word.map_or_else(|| peek(view, 8 * at) as u32, |word| u32::from_le_bytes(*word));
            let (first, second, third) = (word & 0xFF, word >> 8 & 0xFF, word >> 16 & 0xFF);
            let (is_escaped, is_match) = (first == u32::from(ESCAPE), first >= u32::from(MATCH));
            let length = 1 + usize::from(is_escaped) + 2 * usize::from(is_match);
            if (is_escaped & (second < u32::from(ESCAPE))) | (at + length > view.len()) {
                break;
            }
            at += length;
            let literal = std::hint::select_unpredictable(is_escaped, second, first);
            let literal =
                self.literals[std::hint::select_unpredictable(is_match, 256 + third, literal) as usize];
            let distance = (first & 0x7F) << 8 | second;
            let extra = (distance | 2).ilog2() - 1;
            let code = self.distances[(2 * extra + (distance >> extra)) as usize % DISTANCE_CODES];
            let if_match = u32::from(is_match).wrapping_neg();
            let far = (code & 0xFF_FFFF | low_bits(distance.into(), extra) << (code >> 24)) & if_match;
            let bits = u64::from(literal & 0xFF_FFFF) | u64::from(far) << (literal >> 24);
            own.put(bits, (literal >> 24) + (((code >> 24) + extra) & if_match));
        }
        (writer.filled, writer.bits, writer.held) = (own.filled, own.bits, own.held);
        &view[at..]
    }
}
