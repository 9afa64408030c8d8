//! The header of a deflate block (RFC 1951), and the Huffman codes that it describes.

pub const LITERAL_CODES: usize = 288;
pub const DISTANCE_CODES: usize = 32;
pub const END_OF_BLOCK: usize = 256;
const MAX_CODE_BITS: usize = 15;
/// No header is longer: 17 bits, 19 times 3, and 316 lengths of up to 7.
pub const MAX_HEADER_BYTES: usize = 288;
const LENGTH_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// At least 57 bits from `bit` on, with zeros past the end.
#[inline]
pub fn peek(bytes: &[u8], bit: usize) -> u64 {
    let rest = bytes.get(bit / 8..).unwrap_or_default();
    let padded = || std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
    u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(padded)) >> (bit % 8)
}

#[inline]
pub fn low_bits(word: u64, count: u32) -> u32 {
    (word & ((1 << count) - 1)) as u32
}

/// The least length, less 3, that a symbol above [`END_OF_BLOCK`] stands for, and its extra bits.
pub fn length_range(symbol: usize) -> Option<(u32, u32)> {
    match symbol as u32 - 257 {
        code @ 0..8 => Some((code, 0)),
        code @ 8..28 => Some(((4 + code % 4) << (code / 4 - 1), code / 4 - 1)),
        28 => Some((255, 0)),
        _ => None,
    }
}

/// The least distance, less 1, that a symbol stands for, and its extra bits.
pub fn distance_range(symbol: usize) -> Option<(u32, u32)> {
    match symbol as u32 {
        code @ 0..4 => Some((code, 0)),
        code @ 4..30 => Some(((2 + code % 2) << (code / 2 - 1), code / 2 - 1)),
        _ => None,
    }
}

/// A canonical Huffman code.
pub struct Code<const SYMBOLS: usize> {
    counts: [u16; MAX_CODE_BITS + 1],
    /// In the order of their codes.
    symbols: [u16; SYMBOLS],
    /// The bit strings of full length that begin with no code.
    unused: u32,
}

impl<const SYMBOLS: usize> Code<SYMBOLS> {
    /// `None` if there are more codes than the lengths allow.
    fn new(lengths: &[u8]) -> Option<Self> {
        let (mut counts, mut symbols) = ([0u16; MAX_CODE_BITS + 1], [0; SYMBOLS]);
        lengths.iter().for_each(|&length| counts[usize::from(length)] += 1);
        let (mut next, mut placed, mut unused) = ([0; MAX_CODE_BITS + 1], 0, 1u32);
        for length in 1..=MAX_CODE_BITS {
            unused = (2 * unused).checked_sub(counts[length].into())?;
            next[length] = placed;
            placed += usize::from(counts[length]);
        }
        for (symbol, &length) in lengths.iter().enumerate().filter(|(_, length)| **length > 0) {
            symbols[next[usize::from(length)]] = symbol as u16;
            next[usize::from(length)] += 1;
        }
        Some(Self { counts, symbols, unused })
    }

    /// The symbol that `bits` begin with, and the length of its code.
    pub fn decode(&self, bits: u64) -> Option<(usize, u32)> {
        let (mut rank, mut passed) = (0, 0);
        for length in 1..=MAX_CODE_BITS {
            let count = usize::from(self.counts[length]);
            rank = 2 * rank + (bits >> (length - 1) & 1) as usize;
            if rank < count {
                return Some((self.symbols[passed + rank].into(), length as u32));
            }
            (rank, passed) = (rank - count, passed + count);
        }
        None
    }

    /// Calls `each` with every symbol, its code as the stream has it, and that code's length.
    pub fn visit(&self, mut each: impl FnMut(usize, u32, u32)) {
        let (mut code, mut symbols) = (0u32, self.symbols.iter());
        for length in 1..=MAX_CODE_BITS as u32 {
            code *= 2;
            for &symbol in symbols.by_ref().take(self.counts[length as usize].into()) {
                each(symbol.into(), code.reverse_bits() >> (32 - length), length);
                code += 1;
            }
        }
    }
}

pub struct Codes {
    pub literals: Code<LITERAL_CODES>,
    pub distances: Code<DISTANCE_CODES>,
    pub are_dynamic: bool,
}

impl Codes {
    fn fixed() -> Option<Self> {
        let length = |symbol| match symbol {
            144..256 => 9,
            256..280 => 7,
            _ => 8,
        };
        let literals = Code::new(&std::array::from_fn::<_, LITERAL_CODES, _>(length))?;
        Some(Self { literals, distances: Code::new(&[5; DISTANCE_CODES])?, are_dynamic: false })
    }

    fn dynamic(bytes: &[u8], bit: &mut usize) -> Option<Self> {
        let mut take = |count: u32| {
            *bit += count as usize;
            low_bits(peek(bytes, *bit - count as usize), count) as usize
        };
        let (literals, distances, described) = (take(5) + 257, take(5) + 1, take(4) + 4);
        if literals > 286 || distances > 30 {
            return None;
        }
        let mut code_lengths = [0; LENGTH_ORDER.len()];
        LENGTH_ORDER[..described].iter().for_each(|&symbol| code_lengths[symbol] = take(3) as u8);
        let code = Code::<19>::new(&code_lengths)?;

        let mut lengths = [0; LITERAL_CODES + DISTANCE_CODES];
        let (lengths, mut filled) = (&mut lengths[..literals + distances], 0usize);
        while filled < lengths.len() {
            let bits = peek(bytes, *bit);
            let (symbol, width) = code.decode(bits)?;
            let (length, least, extra) = match symbol {
                16 => (lengths[filled.checked_sub(1)?], 3, 2),
                17 => (0, 3, 3),
                18 => (0, 11, 7),
                _ => (symbol as u8, 1, 0),
            };
            let count = least + low_bits(bits >> width, extra) as usize;
            *bit += (width + extra) as usize;
            lengths.get_mut(filled..filled + count)?.fill(length);
            filled += count;
        }
        let (literals, distances) = lengths.split_at(literals);
        (literals[END_OF_BLOCK] > 0).then_some(())?;
        Some(Self { literals: Code::new(literals)?, distances: Code::new(distances)?, are_dynamic: true })
    }

    /// As every encoder makes them, and as noise hardly ever is. One distance needs only half of its code.
    pub fn are_complete(&self) -> bool {
        self.literals.unused == 0 && [0, 1 << 14, 1 << 15].contains(&self.distances.unused)
    }
}

pub struct Header {
    pub is_final: bool,
    /// The bit after the header, or after the whole block if that is stored. It may lie past the bytes.
    pub end: usize,
    /// A stored block has none.
    pub codes: Option<Codes>,
}

impl Header {
    /// `None` if there is no header at `bit`, or only the beginning of one.
    pub fn parse(bytes: &[u8], bit: usize) -> Option<Self> {
        let (first, mut end) = (peek(bytes, bit), bit + 3);
        let (codes, stored_bytes) = match first >> 1 & 3 {
            0 => {
                end = end.next_multiple_of(8) + 32;
                let sizes = peek(bytes, end - 32);
                (None, Some(sizes as u16).filter(|&size| size == !(sizes >> 16) as u16)?)
            }
            1 => (Some(Codes::fixed()?), 0),
            2 => (Some(Codes::dynamic(bytes, &mut end)?), 0),
            _ => return None,
        };
        let is_whole = end <= 8 * bytes.len();
        is_whole.then(|| Self { is_final: first & 1 == 1, end: end + 8 * usize::from(stored_bytes), codes })
    }
}
