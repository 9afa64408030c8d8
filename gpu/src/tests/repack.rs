//! The sketch and zstd kernels, against the CPU path and libzstd.

use super::*;
use crate::card::{
    recode::{self, Recoded},
    sight,
};

/// A chunk as the store would keep it.
#[derive(Clone)]
struct Kept {
    chunk: Vec<u8>,
    codec: Codec,
    body: Vec<u8>,
}

impl Kept {
    fn new(codec: Codec, chunk: &[u8]) -> Self {
        let body = match codec {
            Codec::Lz4 => lz4::block::compress(chunk, None, false).unwrap(),
            Codec::Zstd => zstd::bulk::compress(chunk, 5).unwrap(),
            _ => chunk.to_vec(),
        };
        let (codec, body) =
            if body.len() < chunk.len() { (codec, body) } else { (Codec::Raw, chunk.to_vec()) };
        Self { chunk: chunk.to_vec(), codec, body }
    }

    fn whole(&self) -> Whole<'_> {
        Whole {
            id: ChunkId::of(&self.chunk),
            size: self.chunk.len() as u32,
            codec: self.codec,
            body: &self.body,
        }
    }
}

fn edited(seed: u64, chunk: &[u8]) -> Vec<u8> {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), chunk.to_vec());
    for _ in 0..=chunk.len() / 3000 {
        let at = rng.usize(..bytes.len());
        bytes.splice(at..bytes.len().min(at + rng.usize(..20)), noise(rng.u64(..), rng.usize(1..20)));
    }
    bytes.truncate(cut::MAX_CHUNK_BYTES);
    bytes
}

/// Recodes each chunk, against its base if it has one, on the card alone and on the CPU. libzstd must
/// decode the card's frames. Returns what each path would store.
fn recode(card: &Card, pairs: &[(Kept, Option<Kept>)]) -> (usize, usize) {
    let page = Vec::from_iter(pairs.iter().map(|(chunk, _)| chunk.whole()));
    let orders = pairs.iter().enumerate().map(|(chunk, (_, base))| Order {
        bases: base.iter().map(Kept::whole).collect(),
        ..Order::whole(chunk)
    });
    let orders = Vec::from_iter(orders);
    let (mut lane, mut cpu) = (card.borrow_lane().unwrap(), CpuRecoder::default());
    let (resident, sketches) = sight::look(&mut lane, &page, &()).unwrap().unwrap();
    assert_eq!(sketches, cpu.sketch(&page));

    let recoded = recode::recode(&mut lane, &resident, &page, &orders, &()).unwrap();
    let mut sizes = (0, 0);
    for (((Kept { chunk, .. }, base), recoded), rival) in
        pairs.iter().zip(recoded).zip(cpu.recode(&page, &orders))
    {
        sizes.1 += rival.map_or(chunk.len(), |frame| frame.len());
        sizes.0 += match recoded {
            Recoded::Body(frame) => {
                let mut decoded = vec![0; chunk.len()];
                Codec::Delta
                    .decode(&frame, base.as_ref().map_or(&[], |base| &base.chunk), &mut decoded)
                    .unwrap();
                assert!(decoded == *chunk && frame.len() < chunk.len());
                frame.len()
            }
            Recoded::NoSmaller => chunk.len(),
            Recoded::Declined => panic!("the card declined a chunk of {} bytes", chunk.len()),
        };
    }
    sizes
}

/// Bytes of one of several kinds, each of which takes another way through the format.
fn varied(seed: u64, size: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let symbols = rng.choice([2, 3, 17, 128, 129, 130, 200]).unwrap();
    match seed % 6 {
        0 => vec![seed as u8; size],
        1 => compressible(seed, size),
        2 => Vec::from_iter((0..size).map(|_| rng.u8(..symbols))),
        // So uneven that the Huffman code must be shortened.
        3 => Vec::from_iter((0..size).map(|_| (rng.u32(..).leading_zeros() * 8) as u8 | rng.u8(..8))),
        // The shortest matches, end to end.
        4 => (0..size).flat_map(|_| [rng.u8(..), 1, 2, 3, 4]).take(size).collect(),
        _ => noise(seed, size),
    }
}

#[test]
fn frames_of_every_shape_decode_with_libzstd_and_sketches_are_the_cpus() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges = [1, 2, 5, 13, 31, 32, 63, 64, 65, 255, 256, 257, 1023, 1024, 4095, 4096, 16_383, 16_384];
    let small = edges.into_iter().flat_map(|size| [size; 6]);
    let sizes = small.chain([65_791, 65_792, 70_000, 40_000, 30_000, 131_072, 131_072, 131_072]);
    let mut pairs = Vec::new();
    for (seed, size) in (0..).zip(sizes) {
        let chunk = varied(seed, size);
        let mut keep =
            |chunk: &[u8]| Kept::new(rng.choice([Codec::Raw, Codec::Lz4, Codec::Zstd]).unwrap(), chunk);
        pairs.extend([(keep(&edited(seed, &chunk)), Some(keep(&chunk))), (keep(&chunk), None)]);
    }
    // More sequences than a two-byte count can state: four bytes each, at two distances in turn.
    let halves = [noise(1, 65_536), noise(2, 65_536)];
    let woven = (0..32_768).flat_map(|word| &halves[word % 2][word * 4 % 65_536..][..4]).copied();
    let mut woven = Vec::from_iter(woven);
    for (half, start) in [(0, 0), (1, 16), (0, 65_536), (1, 65_552)] {
        woven[start..][..16].copy_from_slice(&halves[half][start % 65_536..][..16]);
    }
    let dense = (Kept::new(Codec::Raw, &woven), Some(Kept::new(Codec::Raw, &halves.concat())));
    let card = card();
    recode(&card, &pairs);
    assert!(recode(&card, &[dense]).0 < 20_000);
}

#[test]
fn real_text_and_code_recode_within_a_twentieth_of_libzstd() {
    let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let code = Vec::from_iter(
        program.chunks(program.len() / 4).flat_map(|part| &part[..part.len().min(80_000)]).copied(),
    );
    let card = card();
    for bytes in [include_bytes!("../../../Cargo.lock").as_slice(), &code] {
        let whole = Vec::from_iter(cut::chunks(bytes).map(|chunk| (Kept::new(Codec::Lz4, chunk), None)));
        let deltas = cut::chunks(bytes)
            .map(|chunk| (Kept::new(Codec::Lz4, &edited(1, chunk)), Some(Kept::new(Codec::Zstd, chunk))));
        let ((ours, theirs), (our_deltas, their_deltas)) =
            (recode(&card, &whole), recode(&card, &Vec::from_iter(deltas)));
        assert!(ours * 100 <= theirs * 105, "{ours} against {theirs}");
        assert!(our_deltas * 100 <= their_deltas * 125, "{our_deltas} against {their_deltas}");
    }
}

#[test]
fn a_page_whose_bases_outgrow_the_lane_is_done_in_parts() {
    let base = Kept::new(Codec::Raw, &noise(1, cut::MAX_CHUNK_BYTES));
    let card =
        Card::open(0, &opener(), &Settings { staging_bytes: 16 << 20, ..settings(Mode::Gpu) }).unwrap();
    let count = card.layout.batch_bytes / cut::MAX_CHUNK_BYTES + 5;
    let pairs = (0..count)
        .map(|index| (Kept::new(Codec::Raw, &base.chunk[index * 100..][..500]), Some(base.clone())));
    assert!(recode(&card, &Vec::from_iter(pairs)).0 < count * 60);
}

#[test]
fn damaged_bodies_and_bases_get_the_same_verdicts_as_on_the_cpu() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text = &include_bytes!("../../../Cargo.lock")[..3000];
    let kept = Vec::from_iter((0..600).map(|round| {
        let codec = if round % 8 == 0 { Codec::Lz4 } else { Codec::Zstd };
        let mut kept =
            Kept::new(codec, &if round % 2 == 0 { text.to_vec() } else { varied(round / 2 % 5, 2000) });
        let at = rng.usize(..kept.body.len().min(if round % 3 == 0 { 100 } else { usize::MAX }));
        match rng.u8(..8) {
            0 => {}
            1 => kept.body.truncate(at),
            2 => kept.body[at..].fill(rng.u8(..)),
            _ => kept.body[at] ^= 1 << rng.u8(..8),
        }
        kept
    }));
    let page = Vec::from_iter(kept.iter().map(Kept::whole));
    let expected = CpuRecoder::default().sketch(&page);
    assert!(expected.contains(&None) && expected.iter().any(Option::is_some));
    let on_card = sight::look(&mut card().borrow_lane().unwrap(), &page, &()).unwrap().unwrap().1;
    assert!(
        on_card.iter().zip(&expected).all(|(on_card, expected)| on_card.is_none() || on_card == expected)
    );

    let bench = Bench::new(&settings(Mode::Gpu));
    let (mut recoder, sound) = (bench.engine.recoder(), Kept::new(Codec::Lz4, text));
    assert_eq!(recoder.sketch(&page), expected);
    recoder.sketch(&[sound.whole()]);
    let orders =
        Vec::from_iter(page[..60].iter().map(|&base| Order { bases: vec![base], ..Order::whole(0) }));
    let frames = recoder.recode(&[sound.whole()], &orders);
    assert!(frames.iter().map(Option::is_some).eq(expected[..60].iter().map(Option::is_some)));
    assert_eq!(*bench.log.retirements.lock(), []);
}

#[test]
fn a_card_that_is_wrong_is_retired_and_the_cpu_redoes_the_page() {
    // A sketch, and a frame.
    for (wrong_kernel, argument) in [(Kernel::SKETCH_CHUNKS, 3), (Kernel::WRITE_FRAMES, 3)] {
        let tamper = move |kernel: Kernel, arguments: [u64; 5]| {
            if kernel == wrong_kernel {
                shim::flip(arguments[argument], 1);
            }
        };
        let bench = Bench::with(&settings(Mode::Gpu), &tampered(tamper));
        let kept = Kept::new(Codec::Lz4, &compressible(1, 20_000));
        let mut recoder = bench.engine.recoder();
        assert_eq!(recoder.sketch(&[kept.whole()])[0].as_ref().unwrap().sketch, Sketch::of(&kept.chunk));
        let frames = recoder.recode(&[kept.whole()], &[Order::whole(0)]);
        assert_eq!(frames, [CpuRecoder::recode_alone(&kept.whole(), &Order::whole(0))]);
        assert_eq!(*bench.log.retirements.lock(), [Retirement::Disagreement]);
    }
}
