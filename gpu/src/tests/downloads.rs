//! Pieces of downloads, decoded and checked on the card.

use quern_proto::{PackedBase, PackedChunk};

use super::*;
use crate::DownloadBuffer;

/// Chunks that shrink and chunks that do not, in runs.
fn plain(seed: u64) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let chunk = |index| {
        let make = rng.choice([compressible, compressible, noise]).unwrap();
        make(seed + index, rng.choice([8192, 8193, 20_001, cut::MAX_CHUNK_BYTES]).unwrap())
    };
    (0..6).map(chunk).chain([noise(seed, 1)]).collect()
}

/// The codecs take turns. A delta's bases are the chunk without its first hundred bytes, cut or padded to
/// `base_size`, in two parts.
fn pack(chunk: &[u8], turn: usize, base_size: usize) -> (Codec, Vec<u8>, Vec<Arc<PackedBase>>) {
    let encode = |bytes: &[u8], base: &[u8]| {
        zstd::bulk::Compressor::with_dictionary(3, base).unwrap().compress(bytes).unwrap()
    };
    let smaller = |codec, body: Vec<u8>, plain: &[u8]| {
        if body.len() < plain.len() { (codec, body) } else { (Codec::Raw, plain.to_vec()) }
    };
    let mut base = chunk.get(100..).unwrap_or_default().to_vec();
    base.resize(base_size, 7);
    let (codec, body) = match turn % 3 {
        0 => smaller(Codec::Lz4, lz4::block::compress(chunk, None, false).unwrap(), chunk),
        1 => smaller(Codec::Zstd, encode(chunk, &[]), chunk),
        _ => smaller(Codec::Delta, encode(chunk, &base), chunk),
    };
    let bases = [&base[..3001], &base[3001..]].into_iter().filter(|_| codec == Codec::Delta).map(|base| {
        let (codec, body) = smaller(Codec::Zstd, encode(base, &[]), base);
        Arc::new(PackedBase { size: base.len() as u32, codec, body })
    });
    (codec, body, bases.collect())
}

pub(super) fn packed(
    engine: &Engine,
    chunks: &[Vec<u8>],
    turns: impl Fn(usize) -> usize,
) -> (DownloadBuffer, Vec<PackedChunk>) {
    let (mut buffer, mut end) = (engine.download_buffer(1 << 20).unwrap(), 0);
    let places = Vec::from_iter(chunks.iter().enumerate().map(|(index, chunk)| {
        let (codec, bytes, bases) = pack(chunk, turns(index), [cut::MAX_CHUNK_BYTES, 9000][index % 2]);
        buffer[end..][..bytes.len()].copy_from_slice(&bytes);
        let offset = end as u32;
        end += chunk.len();
        PackedChunk {
            id: ChunkId::of(chunk),
            offset,
            size: chunk.len() as u32,
            codec,
            body_bytes: bytes.len() as u32,
            bases,
        }
    }));
    (buffer, places)
}

#[test]
fn a_sound_piece_comes_back_exact_and_a_damaged_one_beside_it_is_refused() {
    let engine = &Bench::new(&settings(Mode::Gpu)).engine;
    std::thread::scope(|scope| {
        for seed in 0..12 {
            scope.spawn(move || {
                let chunks = plain(seed);
                let (mut buffer, places) = packed(engine, &chunks, |index| index + seed as usize);
                let is_damaged = seed % 2 == 1;
                buffer[places[seed as usize / 2].place().start + 1] ^= u8::from(is_damaged);
                let decoding = engine.decoding(1 << 20, 0);
                assert_eq!(decoding.path(), Path::Gpu);
                assert_eq!(decoding.on_gpu(&mut buffer, places), !is_damaged, "seed {seed}");
                assert!(is_damaged || buffer.starts_with(&chunks.concat()), "seed {seed}");
            });
        }
    });
    assert!(engine.fleet().has_gpu(), "damage is not the card's fault");
}

#[test]
fn small_deltas_of_large_bases_never_outgrow_a_lane() {
    let settings = Settings { staging_bytes: Settings::MIN_STAGING_BYTES, ..settings(Mode::Gpu) };
    let engine = &Bench::new(&settings).engine;
    let decodes = |count: usize| {
        let chunks = vec![b"a line of text\n".repeat(550); count];
        let (mut buffer, places) = packed(engine, &chunks, |_| 2);
        assert!(places.iter().all(|place| place.codec == Codec::Delta));
        engine.decoding(1 << 20, 0).on_gpu(&mut buffer, places) && buffer.starts_with(&chunks.concat())
    };
    // Any two of these would fit a batch but for their bases.
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| assert!(decodes(100))))));
}

#[test]
fn a_piece_gets_its_buffer_back_when_it_is_malformed_or_the_card_is_gone() {
    let engine = Bench::new(&settings(Mode::Gpu)).engine;
    let (mut buffer, places) = packed(&engine, &plain(1), |index| index);
    let decoding = engine.decoding(1 << 20, 0);
    let (first, base) =
        (|| places[0].clone(), |size| Arc::new(PackedBase { size, codec: Codec::Raw, body: vec![1] }));
    for malformed in [
        vec![places[1].clone(), first()],
        vec![PackedChunk { offset: 1 << 20, ..first() }],
        vec![PackedChunk { body_bytes: places[0].size + 1, ..first() }],
        vec![PackedChunk { body_bytes: 0, ..first() }],
        vec![PackedChunk { bases: vec![base(u32::MAX)], ..first() }],
        vec![PackedChunk { bases: vec![base(2)], ..first() }],
        vec![PackedChunk { bases: vec![base(1); 4], ..first() }],
    ] {
        assert!(!decoding.on_gpu(&mut buffer, malformed));
    }
    engine.fleet().retire(&engine.fleet().cards[0], &Error::NoCard);
    assert!(!decoding.on_gpu(&mut buffer, places));
    assert_eq!((buffer.len(), engine.decoding(1 << 20, 0).path()), (1 << 20, Path::Cpu));
}
