//! Holding the GPU's results against the CPU's: at start-up, and for a sample of batches.

use quern_proto::{ChunkId, Codec, cut};

use crate::{
    card::{self, handle::Card, pack::Block, scan::Screened},
    cpu::{self, crew::Crew},
    memory::host::HostMemory,
    types::error::Error,
    work::{
        body::Body,
        segment::{Buffer, SPAN_BYTES, Scan, Segment, Start},
    },
};

pub(crate) fn compare_scans(gpu: &[Screened], cpu: &[Scan]) -> Result<(), Error> {
    if gpu.iter().map(|screened| &screened.scan).eq(cpu) {
        Ok(())
    } else {
        Err(Error::Disagreement("cuts or ids"))
    }
}

/// Decodes the GPU's blocks with liblz4.
pub(crate) fn compare_blocks(chunks: &[&[u8]], blocks: &[Block], plot: &[u8]) -> Result<(), Error> {
    let mut room = vec![0; cut::MAX_CHUNK_BYTES];
    let is_right = |(chunk, block): (&&[u8], &Block)| {
        let decoded = &mut room[..chunk.len()];
        block
            .clone()
            .is_none_or(|block| Codec::Lz4.decode(&plot[block], &[], decoded).is_ok() && decoded == *chunk)
    };
    if chunks.iter().zip(blocks).all(is_right) { Ok(()) } else { Err(Error::Disagreement("an LZ4 block")) }
}

/// Runs the kernels of an upload, and the LZ4 decoder, on noise, zeros, text and odd sizes.
pub(crate) fn self_test(card: &Card) -> Result<(), Error> {
    let (mut lane, mut plot) =
        card.borrow_lane().zip(card.arena.take(0, card.layout.batch_bytes)).expect("a new card is idle");
    let text =
        (0..12_000u32).flat_map(|line| format!("line {} of {}\n", line * line % 977, line / 7).into_bytes());
    let mixed = [&cut::vector::bytes()[..300_000], &[0; 150_001], &Vec::from_iter(text)].concat();
    // Far into an object, so that the leaf counter needs all its bits.
    let start =
        Start { offset: (1 << 42) + SPAN_BYTES as u64 - 5, cut_from: 3, hash_from: 5, carry_bytes: 5 };
    let mut segments =
        Vec::from_iter([0, 1, 1025].map(|size| Segment::whole(Buffer::Heap(mixed[..size].to_vec()))));
    segments.push(Segment { buffer: Buffer::Heap(mixed), start, is_last: false });

    let screened = card::scan::scan(&mut lane, &mut plot, &Vec::from_iter(&segments), &[])?;
    let scans = Vec::from_iter(segments.iter().map(|segment| cpu::scan::scan(&Crew::new(false), segment)));
    compare_scans(&screened, &scans)?;

    let (mut wanted, mut chunks) = (Vec::new(), Vec::new());
    for (index, (segment, scan)) in segments.iter().zip(&scans).enumerate() {
        for range in scan.locate(segment, &Vec::from_iter(0..scan.chunks.len())) {
            chunks.push(&segment.bytes()[range.clone()]);
            wanted.push((index, range));
        }
    }
    let blocks = card::pack::pack(&mut lane, &mut plot, &wanted)?;
    compare_blocks(&chunks, &blocks, &plot)?;

    let (mut page, mut places, mut end) =
        (HostMemory::new(segments.iter().map(Segment::len).sum(), None)?, Vec::new(), 0);
    for (chunk, block) in chunks.iter().zip(blocks) {
        let (codec, payload) = block.map_or((Codec::Raw, *chunk), |block| (Codec::Lz4, &plot[block]));
        page[end..][..payload.len()].copy_from_slice(payload);
        places.push((codec, end..end + payload.len()));
        end += payload.len();
    }
    let bodies = Vec::from_iter(chunks.iter().zip(places).map(|(chunk, (codec, place))| Body {
        codec,
        size: chunk.len() as u32,
        payload: &page[place],
        base: &[],
    }));
    let ids = chunks.iter().map(|chunk| Some(ChunkId::of(chunk)));
    if card::digest::digest(&mut lane, &page.lend(0..end), &bodies)?.into_iter().eq(ids) {
        Ok(())
    } else {
        Err(Error::Disagreement("a decoded chunk"))
    }
}
