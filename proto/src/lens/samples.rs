//! Made-up archives and weights for tests. The same arguments give the same bytes.

use fastrand::Rng;
use miniz_oxide::deflate::core::{
    CompressorOxide, TDEFLFlush, compress_to_output, create_comp_flags_from_zip_params,
};

const GZIP_HEADER: &[u8] = b"\x1f\x8b\x08\x08\0\0\0\0\0\x03a name\0";

/// Versions of one family differ in a word at the start, and about every 130 KiB.
pub fn text(family: u64, version: u64, size: usize) -> Vec<u8> {
    let (mut rng, mut text) = (Rng::with_seed(family), Vec::with_capacity(size + 32));
    while text.len() < size {
        let most = 1 << rng.u32(1..12);
        let word = if rng.u16(..20_000) == 0 || text.is_empty() { version } else { rng.u64(..most) + 1000 };
        text.extend(format!("{:x} ", word.wrapping_mul(0x9E37_79B9) >> 12).bytes());
    }
    text.truncate(size);
    text
}

/// With zlib's numbers for the level and the strategy.
pub fn deflate(bytes: &[u8], level: i32, strategy: i32) -> Vec<u8> {
    let (mut stream, flags) = (Vec::new(), create_comp_flags_from_zip_params(level, -15, strategy));
    compress_to_output(&mut CompressorOxide::new(flags), bytes, TDEFLFlush::Finish, |more| {
        stream.extend_from_slice(more);
        true
    });
    stream
}

/// Its checksum is not a true one.
pub fn gzip_member(stream: &[u8]) -> Vec<u8> {
    [GZIP_HEADER, stream, b"checksum"].concat()
}

/// About two fifths of `text_bytes`.
pub fn gzip(family: u64, version: u64, text_bytes: usize) -> Vec<u8> {
    gzip_member(&deflate(&text(family, version, text_bytes), 6, 0))
}

/// Entries of a few bytes to 40 KiB, with no directory after them.
pub fn zip(family: u64, version: u64, text_bytes: usize) -> Vec<u8> {
    let (mut rng, text, mut zip) = (Rng::with_seed(family), text(family, version, text_bytes), Vec::new());
    let mut rest = &text[..];
    while !rest.is_empty() {
        let most = rng.choice([60, 4000, 40_000]).unwrap_or(1);
        let entry = rest.split_off(..rng.usize(1..most).min(rest.len())).unwrap_or_default();
        let name = format!("folder/{}", rng.u32(..));
        zip.extend(
            [&b"PK\x03\x04\x14\0\0\0\x08\0"[..], &[version as u8; 16], &[name.len() as u8, 0, 0, 0]].concat(),
        );
        zip.extend(name.bytes().chain(deflate(entry, 6, 0)));
    }
    zip
}

#[derive(Debug, Clone, Copy)]
pub enum Float {
    Bf16,
    Fp16,
    Fp32,
}

/// After a header of an odd size. Every version but 0 moves each weight a little.
pub fn weights(float: Float, family: u64, version: u64, size: usize) -> Vec<u8> {
    let (mut rng, mut tuning) = (Rng::with_seed(family), Rng::with_seed(version));
    let mut bytes = format!("{{\"version\": {version:03}}} ").into_bytes();
    while bytes.len() < size {
        let change = (tuning.f32() - 0.5) * if version == 0 { 0.0 } else { 0.01 };
        let bits = ((rng.f32() + rng.f32() + rng.f32() - 1.5) / 2.0 + change).to_bits();
        let half = bits >> 16 & 0x8000 | (bits >> 13 & 0x3FFFF).saturating_sub(112 << 10);
        match float {
            Float::Bf16 => bytes.extend(&bits.to_le_bytes()[2..]),
            Float::Fp16 => bytes.extend(&half.to_le_bytes()[..2]),
            Float::Fp32 => bytes.extend(bits.to_le_bytes()),
        }
    }
    bytes.truncate(size);
    bytes
}

#[derive(Default)]
struct Bits {
    bytes: Vec<u8>,
    count: usize,
}

impl Bits {
    fn put(&mut self, value: u32, width: u32) {
        for bit in 0..width {
            self.bytes.resize(self.count / 8 + 1, 0);
            self.bytes[self.count / 8] |= ((value >> bit & 1) as u8) << (self.count % 8);
            self.count += 1;
        }
    }

    fn put_symbol(&mut self, lengths: &[u32], symbol: usize) {
        let own = lengths[symbol];
        let earlier = lengths
            .iter()
            .enumerate()
            .filter(|&(other, &length)| length > 0 && (length, other) < (own, symbol));
        let code: u32 = earlier.map(|(_, length)| 1 << (own - length)).sum();
        self.put(code.reverse_bits() >> (32 - own), own);
    }
}

/// The lengths of a Huffman code for some of `symbols`, which leaves a part unused now and then.
fn made_up_code(rng: &mut Rng, symbols: usize) -> Vec<u32> {
    let (mut lengths, is_lopsided) = (vec![1, 1], rng.bool());
    for _ in 0..rng.usize(..=symbols - 2) {
        let last = lengths.len() - 1;
        let split = if is_lopsided && rng.bool() { last } else { rng.usize(..=last) };
        if lengths[split] < 15 {
            lengths[split] += 1;
            lengths.push(lengths[split]);
        }
    }
    lengths.truncate(lengths.len() - usize::from(rng.u8(..8) == 0));
    lengths.resize(symbols, 0);
    rng.shuffle(&mut lengths);
    lengths
}

/// Blocks of every kind, with codes and tokens that no encoder would choose.
pub fn made_up_stream(rng: &mut Rng, size: usize) -> Vec<u8> {
    let (mut bits, mut is_final) = (Bits::default(), false);
    while !is_final {
        let (kind, most) = (rng.u32(..4).min(2), rng.choice([1, 30, 3000]).unwrap_or(1));
        is_final = bits.bytes.len() >= size;
        bits.put(u32::from(is_final) | kind << 1, 3);
        if kind == 0 {
            let count = rng.u32(..most);
            bits.put(rng.u32(..), (bits.count.wrapping_neg() % 8) as u32);
            bits.put(count | !count << 16, 32);
            (0..count).for_each(|_| bits.put(rng.u32(..), 8));
            continue;
        }
        let fixed =
            [(8, 144), (9, 112), (7, 24), (8, 8)].into_iter().flat_map(|(length, count)| vec![length; count]);
        let (mut literals, mut distances) = (Vec::from_iter(fixed), vec![5; 32]);
        if kind == 2 {
            (literals, distances) = (made_up_code(rng, 286), made_up_code(rng, 30));
            let used = literals.iter().position(|&length| length > 0).unwrap_or(0);
            literals.swap(256, used);
            bits.put(29 | 29 << 5 | 15 << 10, 14);
            (0..19).for_each(|index| bits.put(if index < 3 { 0 } else { 4 }, 3));
            literals.iter().chain(&distances).for_each(|length| bits.put(length.reverse_bits() >> 28, 4));
        }
        let used =
            |lengths: &[u32]| Vec::from_iter((0..lengths.len()).filter(|&it| it != 256 && lengths[it] > 0));
        let (symbols, far_symbols) = (used(&literals[..286]), used(&distances[..30]));
        for _ in 0..rng.u32(..most) {
            let (Some(&symbol), Some(&far)) = (rng.choice(&symbols), rng.choice(&far_symbols)) else { break };
            bits.put_symbol(&literals, symbol);
            if symbol > 256 {
                bits.put(rng.u32(..), if symbol == 285 { 0 } else { (symbol as u32 - 257).max(4) / 4 - 1 });
                bits.put_symbol(&distances, far);
                bits.put(rng.u32(..), far.max(2) as u32 / 2 - 1);
            }
        }
        bits.put_symbol(&literals, 256);
    }
    bits.bytes
}

/// Something that looks like an archive, or did before it was damaged.
pub fn strange_archive(seed: u64) -> Vec<u8> {
    let rng = &mut Rng::with_seed(seed);
    let size = rng.choice([10, 500, 6000, 20_000]).unwrap_or(1);
    let mut bytes = match seed % 7 {
        0 => zip(seed, 0, 2 * size),
        1 => gzip_member(&deflate(&text(seed, 0, 2 * size), rng.i32(0..=9), rng.i32(0..=4))),
        // It expands a thousandfold.
        2 => gzip_member(&deflate(&vec![0xFF; 100 * size], 9, 0)),
        3 => gzip_member(&deflate(&gzip(seed, 0, size), 0, 0)),
        // Empty members, and now and then more than a view takes.
        4 => [gzip_member(&[3, 0]), b"\x1f\x8b\x08\x1e......\x02\0..name\0comment\0..\x03\0".to_vec()]
            .concat()
            .repeat(if seed % 1000 == 4 { 1100 } else { 3 }),
        _ => (0..3).flat_map(|_| gzip_member(&made_up_stream(rng, size / 3))).collect(),
    };
    for _ in 0..rng.choice([0, 0, 1, 20]).unwrap_or(0) {
        let reach = if rng.bool() { 100 } else { usize::MAX };
        let at = rng.usize(..bytes.len().min(reach));
        bytes[at] ^= 1 << rng.u8(..8);
    }
    let end = if rng.bool() { bytes.len() } else { rng.usize(1..=bytes.len()) };
    bytes.truncate(end.min(crate::cut::MAX_CHUNK_BYTES));
    bytes
}
