//! From a chunk to its view.

use super::{
    END, ESCAPE, Guide, HEADER, MATCH, RAW, Survey, TABLE,
    header::{Codes, END_OF_BLOCK, Header, distance_range, length_range, low_bits, peek},
    max_view_bytes, search,
};

/// Each costs a table, so their number bounds the time that a chunk takes.
const MAX_HEADERS: usize = 2048;
const MAX_TOKEN_BITS: u32 = 48;
const LITERAL_BITS: u32 = 11;
const DISTANCE_BITS: u32 = 10;

/// Replaces `view` with the view of `chunk`.
pub fn view(chunk: &[u8], guide: &Guide, view: &mut Vec<u8>) -> Survey {
    view.resize(max_view_bytes(chunk.len()), 0);
    let mut viewer = Viewer { chunk, view, filled: 0, viewed_to: 0, survey: Survey::default() };
    viewer.walk(guide);
    viewer.raw(8 * chunk.len());
    let Viewer { filled, survey, .. } = viewer;
    view.truncate(filled);
    Survey { view_bytes: filled as u32, ..survey }
}

struct Viewer<'a> {
    chunk: &'a [u8],
    view: &'a mut [u8],
    filled: usize,
    /// The chunk's bits before this one are in the view.
    viewed_to: usize,
    survey: Survey,
}

/// Why a block's tokens ended.
#[derive(PartialEq)]
enum Stop {
    BlockEnd,
    ChunkEnd,
    NoToken,
}

impl Viewer<'_> {
    fn walk(&mut self, guide: &Guide) {
        let chunk_bits = 8 * self.chunk.len();
        let mut next_header = guide.start.map(|bit| bit as usize);
        let mut searched_to = 0;
        if let Some(start) = next_header.filter(|&start| start <= chunk_bits)
            && let Some(Header { is_final, end, codes: Some(codes) }) = Header::parse(&guide.header, 0)
        {
            self.raw(start);
            self.bits(TABLE, &guide.header, 0, end);
            let stop = self.tokens(&codes);
            if stop == Stop::ChunkEnd {
                self.survey.last_header = Survey::UNCHANGED;
                return;
            }
            next_header = (stop == Stop::BlockEnd && !is_final).then_some(self.viewed_to);
        }
        for _ in 0..MAX_HEADERS {
            searched_to = searched_to.max(self.viewed_to.div_ceil(8));
            let Some(bit) = next_header.or_else(|| Some(8 * search::stream(self.chunk, searched_to)?)) else {
                return;
            };
            searched_to = bit.div_ceil(8);
            let header = Header::parse(self.chunk, bit).filter(|_| self.has_room());
            next_header = match header {
                // The rest of it may be in the next chunk.
                None if bit + 8 * super::header::MAX_HEADER_BYTES > chunk_bits => {
                    self.survey.last_header = bit as u32;
                    return;
                }
                None => None,
                Some(Header { is_final, end, codes: None }) => {
                    searched_to = end / 8;
                    (!is_final).then_some(end)
                }
                Some(Header { is_final, end, codes: Some(codes) }) => {
                    if codes.are_dynamic {
                        self.survey.first_header = self.survey.first_header.min(bit as u32);
                    }
                    self.raw(bit);
                    self.bits(HEADER, self.chunk, bit, end);
                    self.viewed_to = end;
                    let stop = self.tokens(&codes);
                    if stop == Stop::ChunkEnd {
                        self.survey.last_header = bit as u32;
                        return;
                    }
                    (stop == Stop::BlockEnd && !is_final).then_some(self.viewed_to)
                }
            };
        }
    }

    fn has_room(&self) -> bool {
        self.filled < 2 * self.chunk.len()
    }

    fn push(&mut self, bytes: &[u8]) {
        self.view[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Takes the chunk's bits up to `end` as they are. Whole bytes stay whole, so that they match elsewhere.
    fn raw(&mut self, end: usize) {
        for end in [self.viewed_to.next_multiple_of(8).min(end), end] {
            if self.viewed_to < end {
                self.bits(RAW, self.chunk, self.viewed_to, end);
                self.viewed_to = end;
            }
        }
    }

    fn bits(&mut self, kind: u8, source: &[u8], start: usize, end: usize) {
        let [low, middle, high, _] = ((end - start) as u32).to_le_bytes();
        self.push(&[ESCAPE, kind, low, middle, high]);
        let aligned = if start.is_multiple_of(8) { &source[start / 8..end / 8] } else { &[] };
        self.push(aligned);
        for bit in (start + 8 * aligned.len()..end).step_by(8) {
            self.push(&[low_bits(peek(source, bit), (end - bit).min(8) as u32) as u8]);
        }
    }

    fn tokens(&mut self, codes: &Codes) -> Stop {
        let (tables, start) = (Tables::new(codes), self.viewed_to);
        let stop = loop {
            self.quick_tokens(&tables);
            if let Some(stop) = self.token(codes) {
                break stop;
            }
        };
        self.survey.coded_bits += (self.viewed_to - start) as u32;
        stop
    }

    /// One token of any kind. This is the definition, which `quick_tokens` follows.
    fn token(&mut self, codes: &Codes) -> Option<Stop> {
        let token = read_token(codes, peek(self.chunk, self.viewed_to));
        // What is no token before the zeros past the end may be one before the next chunk.
        let width = token.map_or(MAX_TOKEN_BITS, |(.., width)| width);
        if self.viewed_to + width as usize > 8 * self.chunk.len() {
            self.survey.last_token = self.viewed_to as u32;
            return Some(Stop::ChunkEnd);
        }
        let Some((bytes, length, _)) = token.filter(|_| self.has_room()) else { return Some(Stop::NoToken) };
        self.viewed_to += width as usize;
        self.push(&bytes[..length]);
        (bytes[..2] == [ESCAPE, END]).then_some(Stop::BlockEnd)
    }

    /// Takes tokens until one is not in the tables, or an end is near.
    fn quick_tokens(&mut self, tables: &Tables) {
        let (chunk, limit) = (self.chunk, 2 * self.chunk.len());
        let (view, mut filled, mut at) = (&mut *self.view, self.filled, self.viewed_to / 8 + 1);
        let (mut bits, mut held) = (peek(chunk, self.viewed_to), 8 - self.viewed_to as u32 % 8);
        // A token that begins here or later is left to `token`.
        let view = &mut view[..limit + 2];
        while let Some(word) = chunk.get(at..).and_then(<[u8]>::first_chunk)
            && let Some(room) = view.get_mut(filled..).and_then(<[u8]>::first_chunk_mut::<3>)
        {
            // A token in the tables leaves bits enough for the next look, so that need not wait for the refill.
            let first = &tables.literals[low_bits(bits, LITERAL_BITS) as usize];
            bits |= u64::from_le_bytes(*word) << held;
            at += (63 - held as usize) / 8;
            held |= 56;
            let after = bits >> first.width;
            if first.bytes == 3 {
                let distance = &tables.distances[low_bits(after, DISTANCE_BITS) as usize];
                if distance.bytes == 0 {
                    break;
                }
                room[..2].copy_from_slice(&distance.value(after).to_be_bytes());
                room[2] = first.value(bits) as u8;
                (bits, filled) = (after >> distance.width, filled + 3);
                held -= u32::from(first.width + distance.width);
            } else if first.bytes > 0 {
                room[..2].copy_from_slice(&first.least.to_le_bytes());
                (bits, filled) = (after, filled + usize::from(first.bytes));
                held -= u32::from(first.width);
            } else {
                break;
            }
        }
        (self.filled, self.viewed_to) = (filled, 8 * at - held as usize);
    }
}

fn literal(byte: u8) -> ([u8; 3], usize) {
    if byte < ESCAPE { ([byte, 0, 0], 1) } else { ([ESCAPE, byte, 0], 2) }
}

/// Its bytes in the view, their number, and its width in bits.
pub fn read_token(codes: &Codes, bits: u64) -> Option<([u8; 3], usize, u32)> {
    let (symbol, mut width) = codes.literals.decode(bits)?;
    if symbol <= END_OF_BLOCK {
        let (bytes, length) = u8::try_from(symbol).map_or(([ESCAPE, END, 0], 2), literal);
        return Some((bytes, length, width));
    }
    let (least, extra) = length_range(symbol)?;
    let length = least + low_bits(bits >> width, extra);
    // The longest match has a second spelling, which would come back as the first.
    (length < 255 || extra == 0).then_some(())?;
    width += extra;
    let (symbol, code_bits) = codes.distances.decode(bits >> width)?;
    let (least, extra) = distance_range(symbol)?;
    let [low, high] = ((least + low_bits(bits >> (width + code_bits), extra)) as u16).to_le_bytes();
    Some(([MATCH | high, low, length as u8], 3, width + code_bits + extra))
}

#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Cell {
    /// The least value of a length or a distance, or a literal's bytes in the view.
    least: u16,
    extra_mask: u16,
    code_bits: u8,
    /// With the extra bits.
    width: u8,
    /// Of the token in the view, or 0 if the cell is empty.
    bytes: u8,
}

impl Cell {
    #[inline(always)]
    fn value(&self, bits: u64) -> u16 {
        self.least + ((bits >> self.code_bits) as u16 & self.extra_mask)
    }
}

struct Tables {
    literals: [Cell; 1 << LITERAL_BITS],
    distances: [Cell; 1 << DISTANCE_BITS],
}

impl Tables {
    fn new(codes: &Codes) -> Self {
        fn fill(table: &mut [Cell], code: u32, length: u32, (least, extra): (u32, u32), bytes: usize) {
            if 1 << length <= table.len() {
                let (code_bits, width) = (length as u8, (length + extra) as u8);
                let cell = Cell {
                    least: least as u16,
                    extra_mask: (1 << extra) - 1,
                    code_bits,
                    width,
                    bytes: bytes as u8,
                };
                table[code as usize..].iter_mut().step_by(1 << length).for_each(|it| *it = cell);
            }
        }
        let mut tables = Self { literals: [Cell::default(); _], distances: [Cell::default(); _] };
        codes.literals.visit(|symbol, code, length| {
            if let Ok(byte) = u8::try_from(symbol) {
                let ([first, second, _], bytes) = literal(byte);
                fill(
                    &mut tables.literals,
                    code,
                    length,
                    (u16::from_le_bytes([first, second]).into(), 0),
                    bytes,
                );
            } else if symbol != END_OF_BLOCK
                && symbol != 284
                && let Some(range) = length_range(symbol)
            {
                fill(&mut tables.literals, code, length, range, 3);
            }
        });
        codes.distances.visit(|symbol, code, length| {
            if let Some((least, extra)) = distance_range(symbol) {
                fill(&mut tables.distances, code, length, (u32::from(MATCH) << 8 | least, extra), 3);
            }
        });
        tables
    }
}
