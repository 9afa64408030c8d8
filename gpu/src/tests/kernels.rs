//! The LZ4 kernels, on one lane.

use super::*;
use crate::{
    card::{digest, pack, scan},
    cpu::crew::Crew,
    memory::host::HostMemory,
    schedule::audit,
    work::segment::{Buffer, Segment},
};

/// Packs each chunk whole, whatever the cut rule would make of it, and decodes it with liblz4.
fn pack(card: &Card, chunks: &[&[u8]]) -> Vec<Option<Vec<u8>>> {
    let (mut lane, mut plot) =
        (card.borrow_lane().unwrap(), card.arena.take(0, card.layout.batch_bytes).unwrap());
    scan::scan(&mut lane, &mut plot, &[&Segment::whole(Buffer::Heap(chunks.concat()))], &[]).unwrap();
    let mut end = 0;
    let ranges = Vec::from_iter(chunks.iter().map(|chunk| {
        end += chunk.len();
        (0, end - chunk.len()..end)
    }));
    let blocks = pack::pack(&mut lane, &mut plot, &ranges).unwrap();
    audit::compare_blocks(chunks, &blocks, &plot).unwrap();
    blocks.into_iter().map(|block| block.map(|block| plot[block].to_vec())).collect()
}

#[test]
fn blocks_of_every_small_size_and_around_the_parts_decode_with_liblz4() {
    let sizes = (1..70)
        .chain([511, 512, 513, 515, 516, 524, 16383, 16384, 16385, 65535, 65536, 65537, 131_071, 131_072]);
    let chunks = Vec::from_iter(sizes.flat_map(|size| [vec![7; size], compressible(size as u64, size)]));
    let blocks = pack(&card(), &Vec::from_iter(chunks.iter().map(Vec::as_slice)));
    for (chunk, block) in chunks.iter().zip(blocks) {
        let shrinks_from = if chunk.iter().all(|&byte| byte == 7) { 13 } else { 600 };
        assert!(block.is_some() || chunk.len() < shrinks_from, "{} bytes", chunk.len());
    }
}

#[test]
fn noise_stays_raw_and_the_longest_literal_runs_fit_their_scratch() {
    let (mut one_match_a_part, mut late_match) = (noise(1, 131_072), noise(2, 131_072));
    for part in one_match_a_part.chunks_mut(4096) {
        part[..12].fill(1);
        part[4064..].fill(2);
    }
    late_match[129_000..].fill(0);
    let blocks = pack(&card(), &[&one_match_a_part, &noise(3, 131_072), &late_match, &noise(4, 100)]);
    assert_eq!(Vec::from_iter(blocks[1..].iter().map(Option::is_some)), [false, true, false]);
}

#[test]
fn real_text_and_code_pack_within_a_twentieth_of_liblz4() {
    let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let code = Vec::from_iter(
        program.chunks(program.len() / 8).flat_map(|part| &part[..part.len().min(100_000)]).copied(),
    );
    let card = card();
    for bytes in
        [include_bytes!("../../../Cargo.lock").as_slice(), include_bytes!("../../kernels/quern.ptx"), &code]
    {
        let chunks = Vec::from_iter(cut::chunks(bytes));
        let size = |blocks: Vec<Option<Vec<u8>>>| -> usize {
            blocks.iter().zip(&chunks).map(|(block, chunk)| block.as_deref().unwrap_or(chunk).len()).sum()
        };
        let (ours, theirs) = (size(pack(&card, &chunks)), size(Crew::new(false).pack(&chunks)));
        println!("{} bytes: {ours} against liblz4's {theirs}", bytes.len());
        assert!(ours * 100 <= theirs * 105, "{ours} against {theirs}");
    }
}

fn bodies_in<'a>(mut page: &'a [u8], stored: &[(Codec, usize, Vec<u8>)]) -> Vec<Body<'a>> {
    Vec::from_iter(stored.iter().map(|(codec, size, payload)| Body {
        codec: *codec,
        size: *size as u32,
        payload: page.split_off(..payload.len()).unwrap(),
        base: &[],
    }))
}

#[test]
fn long_and_short_sequences_and_matches_of_matches_decode_on_the_card() {
    let mut rng = fastrand::Rng::with_seed(2);
    let text = include_bytes!("../../kernels/quern.ptx");
    let mut chunks = vec![vec![0xFF; 131_072], text[..131_072].to_vec(), text[..65_000].to_vec()];
    // The longest runs of literals and of matches, and how far those reach back.
    for (literals, matched, reach) in
        [(1, 5, 9), (3, 30, 24), (2000, 8, 60_000), (9, 9000, 3), (70_000, 600, 600)]
    {
        let mut chunk = noise(3, 20);
        while chunk.len() < 131_072 {
            chunk.extend(noise(rng.u64(..), rng.usize(..=literals)));
            let distance = rng.usize(1..=reach.min(chunk.len()));
            (0..rng.usize(4..=matched)).for_each(|_| chunk.push(chunk[chunk.len() - distance]));
        }
        chunks.extend([1536, 4097, 100_000].map(|size| chunk[..size].to_vec()));
    }
    let pack = |chunk: &Vec<u8>| (Codec::Lz4, chunk.len(), lz4::block::compress(chunk, None, false).unwrap());
    let stored = Vec::from_iter(chunks.iter().map(pack));
    let bytes = Vec::from_iter(stored.iter().flat_map(|(_, _, payload)| payload).copied());
    let mut page = HostMemory::new(bytes.len(), None).unwrap();
    page.copy_from_slice(&bytes);
    let found = digest::digest(
        &mut card().borrow_lane().unwrap(),
        &page.lend(0..page.len()),
        &bodies_in(&page, &stored),
    );
    assert_eq!(found.unwrap(), Vec::from_iter(chunks.iter().map(|chunk| Some(ChunkId::of(chunk)))));
}

#[test]
fn stored_bodies_sound_or_damaged_digest_as_on_the_cpu() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut stored = Vec::new();
    for size in [1, 13, 300, 5000, 131_072] {
        let chunk = compressible(size as u64, size);
        let lz4 = lz4::block::compress(&chunk, None, false).unwrap();
        stored.push((Codec::Zstd, size, zstd::bulk::compress(&chunk, 1).unwrap()));
        stored.extend([(Codec::Raw, size, chunk), (Codec::Lz4, size, lz4)]);
    }
    let sound = stored.len();
    for round in 0..300 {
        let (codec, mut size, mut payload) = stored[round % sound].clone();
        let at = rng.usize(..payload.len());
        match rng.u8(..4) {
            0 => payload.truncate(at),
            1 => size = rng.choice([size - 1, size + 1, 1 << 30]).unwrap(),
            2 => payload[at..].fill(0xFF),
            _ => payload[at] ^= 1 << rng.u8(..8),
        }
        stored.push((codec, size, payload));
    }
    let bytes = Vec::from_iter(stored.iter().flat_map(|(_, _, payload)| payload).copied());
    let mut page = HostMemory::new(bytes.len(), None).unwrap();
    page.copy_from_slice(&bytes);
    let bodies = bodies_in(&page, &stored);
    let expected = Vec::from_iter(bodies.iter().map(Body::digest_on_cpu));
    assert!(expected[..sound].iter().all(Option::is_some) && expected.contains(&None));

    // The card alone decodes all that is sound but zstd, and nothing to other bytes than the CPU does.
    let on_card =
        digest::digest(&mut card().borrow_lane().unwrap(), &page.lend(0..page.len()), &bodies).unwrap();
    assert!((0..sound).all(|index| on_card[index].is_some() == (bodies[index].codec != Codec::Zstd)));
    assert!(
        on_card.iter().zip(&expected).all(|(on_card, expected)| on_card.is_none() || on_card == expected)
    );
    for mode in [Mode::Gpu, Mode::Cpu] {
        let bench = Bench::new(&settings(mode));
        let mut page = bench.engine.download_buffer(bytes.len()).unwrap();
        page.copy_from_slice(&bytes);
        let bodies = bodies_in(&page, &stored);
        assert_eq!(bench.engine.digest(&page, &bodies), expected);
        assert_eq!(bench.engine.digest(&bytes, &bodies_in(&bytes, &stored)), expected);
        // Out of order, and partly outside the page.
        let shuffled = [5, 1, 14, 2, 13];
        let found =
            bench.engine.digest(&page[..page.len().min(30_000)], &shuffled.map(|index| bodies[index]));
        assert_eq!(found, shuffled.map(|index| expected[index]));
    }
}
