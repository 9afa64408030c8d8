//! From a view back to its chunk. The view may be damaged in any way; the chunk's id is the check.

use std::hint::select_unpredictable;

use super::{
    END, ESCAPE, HEADER, MATCH, RAW, TABLE,
    header::{Codes, DISTANCE_CODES, END_OF_BLOCK, Header, distance_range, length_range, low_bits, peek},
};

/// `None` unless the view fills `chunk` exactly.
pub fn rebuild(mut view: &[u8], chunk: &mut [u8]) -> Option<()> {
    let mut writer = Writer { chunk, filled: 0, bits: 0, held: 0 };
    let mut spelling = Spelling::new();
    loop {
        view = spelling.write_tokens(view, &mut writer);
        match *view {
            [] => return (writer.filled == writer.chunk.len() && writer.held == 0).then_some(()),
            [ESCAPE, END, ref rest @ ..] => {
                writer.put(spelling.end.bits.into(), spelling.end.width.into());
                view = rest;
            }
            [ESCAPE, kind @ (RAW | HEADER | TABLE), low, middle, high, ref rest @ ..] => {
                let count = u32::from_le_bytes([low, middle, high, 0]) as usize;
                let bits;
                (bits, view) = rest.split_at_checked(count.div_ceil(8))?;
                if kind != RAW {
                    spelling.learn(&Header::parse(bits, 0)?.codes?);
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
        match self.chunk.get_mut(self.filled..).and_then(<[u8]>::first_chunk_mut) {
            Some(room) => *room = self.bits.to_le_bytes(),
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

/// The bits of a symbol. A distance's extra bits are those of `mask`, and go at `shift`.
#[derive(Clone, Copy, Default)]
struct Cell {
    bits: u32,
    mask: u16,
    shift: u8,
    width: u8,
}

/// For a token's first two bytes, big-endian: a distance's symbol, or one more than the last for a literal.
/// The index is their top nine bits, or 512 plus the second byte for a distance that has only that.
static DISTANCE_SYMBOLS: [u8; 768] = {
    let (mut symbols, mut index) = ([DISTANCE_CODES as u8; 768], 256u32);
    while index < 768 {
        let distance = if index < 512 { (index - 256) << 7 } else { index - 512 };
        let extra = (distance | 2).ilog2() - 1;
        symbols[index as usize] = (2 * extra + (distance >> extra)) as u8;
        index += 1;
    }
    symbols
};

struct Spelling {
    /// By how many bytes a token has after its first, and by its last. Lengths have their extra bits.
    literals: [[Cell; 256]; 3],
    distances: [Cell; 2 * DISTANCE_CODES],
    end: Cell,
}

impl Spelling {
    /// The mask of what follows an escape and is no literal.
    const STOP: u16 = 1;

    fn new() -> Self {
        let mut spelling = Self {
            literals: [[Cell::default(); _]; _],
            distances: [Cell::default(); _],
            end: Cell::default(),
        };
        spelling.literals[1][..ESCAPE.into()].iter_mut().for_each(|cell| cell.mask = Self::STOP);
        spelling
    }

    /// A sound view has no token without a code, so earlier codes may stay.
    fn learn(&mut self, codes: &Codes) {
        let cell = |bits, width: u32| Cell { bits, width: width as u8, ..Cell::default() };
        codes.literals.visit(|symbol, code, width| match symbol {
            0..END_OF_BLOCK => {
                self.literals[usize::from(symbol >= usize::from(ESCAPE))][symbol] = cell(code, width)
            }
            END_OF_BLOCK => self.end = cell(code, width),
            _ => {
                let Some((least, extra)) = length_range(symbol) else { return };
                // The longest match is always spelt with its own symbol.
                for more in (0..1 << extra).filter(|more| least + more < 255 || extra == 0) {
                    self.literals[2][(least + more) as usize] = cell(more << width | code, width + extra);
                }
            }
        });
        codes.distances.visit(|symbol, code, width| {
            let extra = distance_range(symbol).map_or(0, |(_, extra)| extra);
            self.distances[symbol] =
                Cell { mask: (1 << extra) - 1, shift: width as u8, ..cell(code, width + extra) };
        });
    }

    /// Returns the view from the first thing that is not a whole literal or match.
    fn write_tokens<'v>(&self, mut view: &'v [u8], writer: &mut Writer) -> &'v [u8] {
        // A copy, which stays in registers.
        let mut own = Writer { chunk: &mut *writer.chunk, ..*writer };
        while let Some(word) = view.first_chunk()
            && let Some(length) = self.write_token(u32::from_le_bytes(*word), &mut own)
        {
            view = &view[length..];
        }
        while (1..4).contains(&view.len())
            && let Some(length) = self.write_token(peek(view, 0) as u32, &mut own)
        {
            view = view.get(length..).unwrap_or_default();
        }
        (writer.filled, writer.bits, writer.held) = (own.filled, own.bits, own.held);
        view
    }

    /// Returns how many bytes of `word` it took.
    #[inline(always)]
    fn write_token(&self, word: u32, writer: &mut Writer) -> Option<usize> {
        let [first, second, third, _] = word.to_le_bytes();
        if first < MATCH {
            let more = usize::from(first == ESCAPE);
            let literal =
                &self.literals[more][usize::from(select_unpredictable(first == ESCAPE, second, first))];
            (literal.mask != Self::STOP).then_some(())?;
            writer.put(literal.bits.into(), literal.width.into());
            return Some(1 + more);
        }
        let (length, pair) = (&self.literals[2][usize::from(third)], u16::from_be_bytes([first, second]));
        let index = select_unpredictable(first == MATCH, 512 + (pair & 0xFF), pair >> 7);
        let distance =
            &self.distances[usize::from(DISTANCE_SYMBOLS[usize::from(index)]) % (2 * DISTANCE_CODES)];
        let far = distance.bits | u32::from(pair & distance.mask) << distance.shift;
        writer.put(
            u64::from(length.bits) | u64::from(far) << length.width,
            u32::from(length.width) + u32::from(distance.width),
        );
        Some(3)
    }
}
