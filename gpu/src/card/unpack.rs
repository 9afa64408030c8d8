//! Decoding pieces of downloads on a lane. Only bases are copied on the host, and raw chunks are only hashed.

use quern_proto::{Codec, PackedChunk, lens::Recipe};

use super::{
    device::Step,
    lane::Lane,
    layout::Extent,
    plan::{Hashed, Plan},
    verdict,
};
use crate::{memory::staging::SEGMENT_BYTES, types::error::Error, work::parcel::Parcel};

/// About what these chunks take of a batch, so that a backlog is spread over the lanes.
pub(crate) fn batch_share(chunks: &[PackedChunk]) -> usize {
    let share = |chunk: &PackedChunk| chunk.size as usize * if chunk.bases.is_empty() { 1 } else { 2 };
    chunks.iter().map(share).sum::<usize>().min(SEGMENT_BYTES)
}

struct Placed {
    bodies: Extent,
    decoded: Extent,
    chunks: Vec<Option<Hashed>>,
}

/// Parcels whose chunks all match their ids become sound.
pub(crate) fn unpack(lane: &mut Lane, mut parcels: &mut [Parcel]) -> Result<(), Error> {
    while !parcels.is_empty() {
        let verdicts = unpack_some(lane, parcels)?;
        // One that does not fit alone is left to the CPU.
        let done = parcels.split_off_mut(..verdicts.len().max(1)).unwrap_or_default();
        done.iter_mut().zip(verdicts).for_each(|(parcel, is_sound)| parcel.is_sound = is_sound);
    }
    Ok(())
}

fn place<'a>(plan: &mut Plan<'a>, parcel: &'a Parcel) -> Placed {
    let (bodies, decoded) = (plan.take_scratch(parcel.len()), plan.take_scratch(parcel.len()));
    let decode = |chunk: &'a PackedChunk| {
        let body = &parcel.buffer[chunk.body()];
        let bases = chunk.bases.iter().map(|base| plan.whole(base.codec, &base.body, base.size));
        let bases = bases.collect::<Option<Vec<_>>>()?;
        let recipe =
            (chunk.codec == Codec::Tokens).then(|| Recipe::read(chunk.codec, body, chunk.size as usize));
        let prefix = plan.prefix(recipe.flatten().as_ref().map(|(recipe, _)| &recipe.lens), &bases)?;
        let made = plan.decode(
            chunk.codec,
            body,
            bodies.part(&chunk.body()),
            &prefix,
            decoded.part(&chunk.place()),
        )?;
        Some(plan.hash(made))
    };
    Placed { bodies, decoded, chunks: parcel.chunks.iter().map(decode).collect() }
}

/// Takes as many as fit, in one round trip.
fn unpack_some(lane: &mut Lane, parcels: &[Parcel]) -> Result<Vec<bool>, Error> {
    let (plan, placed) = Plan::fitting(&lane.layout, Plan::all_of(&lane.layout), parcels.iter(), place);
    let address = |extent: Extent| u64::from(extent.start);
    let (memory, mut ins, mut outs) = (lane.work.address, Vec::new(), Vec::new());
    for (parcel, placed) in parcels.iter().zip(&placed) {
        let to = memory + address(placed.bodies);
        ins.extend(parcel.buffer.lend(0..parcel.len()).map(|from| Step::CopyIn { from, to }));
        for run in parcel.chunks.chunk_by(are_one_copy).filter(|run| run[0].codec != Codec::Raw) {
            let place = run[0].place().start..run[run.len() - 1].place().end;
            let from = memory + address(placed.decoded.part(&place));
            outs.extend(parcel.buffer.lend(place).map(|to| Step::CopyOut { from, to }));
        }
    }
    let outcome = plan.run(lane, ins, outs)?;

    let judge = |(parcel, placed): (&Parcel, &Placed)| {
        let found = parcel.chunks.iter().zip(placed.chunks.iter().map(|hashed| outcome.of(hashed.as_ref())));
        let doubted =
            Vec::from_iter(found.filter(|(chunk, hashed)| !verdict::is_chunk(hashed, chunk.id, chunk.size)));
        if !doubted.is_empty() {
            // The CPU needs the bodies, which are now only on the card.
            let from = memory + address(placed.bodies);
            lane.stream.run(Vec::from_iter(
                parcel.buffer.lend(0..parcel.len()).map(|to| Step::CopyOut { from, to }),
            ))?;
        }
        for (chunk, hashed) in &doubted {
            verdict::confirm(hashed, chunk.id, chunk.size, || parcel.digest_on_cpu(chunk))?;
        }
        Ok(doubted.is_empty())
    };
    parcels.iter().zip(&placed).map(judge).collect()
}

fn are_one_copy(one: &PackedChunk, next: &PackedChunk) -> bool {
    one.codec != Codec::Raw && next.codec != Codec::Raw && one.place().end == next.place().start
}
