//! Which body a chunk gets. Its likeliest is made first, and the others only if that leaves a doubt.

use std::collections::BTreeMap;

use quern_proto::{
    Codec,
    lens::Lens,
    recode::{Content, Order, Recoder, Sight, Whole},
};

use super::{bases::Candidate, output::NewBody};
use crate::db::rows::Slot;

const ENTROPY_SAMPLES: usize = 2048;

pub struct Entrant<'a> {
    /// An index into the page.
    pub chunk: usize,
    pub sight: Option<&'a Sight>,
    pub deltas: Vec<Candidate>,
}

/// `None` for a chunk that is best left as it is.
pub fn best_bodies(
    recoder: &mut dyn Recoder,
    page: &[Whole],
    mut entrants: Vec<Entrant>,
    bases: &BTreeMap<Slot, Whole>,
) -> Vec<Option<NewBody>> {
    for Entrant { chunk, sight, deltas } in &mut entrants {
        deltas.extend(sight.iter().flat_map(|sight| whole_candidates(&page[*chunk], sight)));
    }
    let mut best: Vec<Option<NewBody>> = vec![None; entrants.len()];
    for tried in [0..1, 1..usize::MAX] {
        let (mut wanted, mut orders) = (Vec::new(), Vec::new());
        for (index, Entrant { chunk, sight, deltas }) in entrants.iter().enumerate() {
            if best[index].as_ref().is_some_and(|best| surely_wins(best, &page[*chunk], bases)) {
                continue;
            }
            let viewpoint = match sight.map(|sight| &sight.content) {
                Some(Content::Deflate(viewpoint)) => Some(viewpoint),
                _ => None,
            };
            for Candidate { bases: slots, lens } in deltas.iter().take(tried.end).skip(tried.start) {
                let bases = slots.iter().map(|slot| bases[slot]).collect();
                orders.push(Order { chunk: *chunk, bases, lens: lens.clone(), viewpoint });
                wanted.push((index, *slots));
            }
        }
        for ((order, (index, bases)), bytes) in orders.iter().zip(wanted).zip(recoder.recode(page, &orders)) {
            let to_beat = best[index].as_ref().map_or(100 * page[order.chunk].body.len(), cost);
            let body = bytes.map(|bytes| NewBody { codec: order.codec(), bases, bytes });
            best[index] = body.filter(|body| cost(body) < to_beat).or(best[index].take());
        }
    }
    best
}

fn whole_candidates(chunk: &Whole, sight: &Sight) -> impl Iterator<Item = Candidate> + use<> {
    let lens = match sight.content {
        Content::Floats(elements) if chunk.codec != Codec::Floats => {
            Some(Lens::Floats { elements, shift: 0 })
        }
        _ => None,
    };
    let may_shrink = match chunk.codec {
        // LZ4 found nothing to repeat, so only an uneven spread of its bytes could help. Planes make more of that.
        Codec::Raw => lens.is_none() && !is_noise(chunk.body),
        Codec::Lz4 => lens.is_none() || chunk.body.len() < chunk.size as usize / 16 * 15,
        _ => false,
    };
    let through_lens = lens.map(|lens| Candidate { lens: Some(lens), ..Candidate::default() });
    through_lens.into_iter().chain(may_shrink.then(Candidate::default))
}

/// Its size in hundredths of a byte, and more for a delta, which is slower to read and keeps its bases alive.
fn cost(body: &NewBody) -> usize {
    let weight = match (body.codec, body.bases.len()) {
        (_, 0) => 100,
        (Codec::Floats, _) => 109,
        (Codec::Tokens, _) => 133,
        (_, 1) => 200,
        _ => 240,
    };
    weight * body.bytes.len()
}

fn surely_wins(body: &NewBody, chunk: &Whole, bases: &BTreeMap<Slot, Whole>) -> bool {
    match (body.codec, body.bases.first().map(|slot| bases[slot])) {
        (Codec::Tokens, _) => 2 * body.bytes.len() < chunk.body.len(),
        // On its own it would shrink about as its base has.
        (Codec::Floats, Some(base)) => {
            base.codec == Codec::Floats
                && cost(body) * (base.size as usize) < 100 * base.body.len() * chunk.size as usize
        }
        // Plain zstd beats LZ4 sixfold only on bytes that LZ4 itself shrinks to next to nothing.
        (Codec::Delta, _) => {
            12 * body.bytes.len() < chunk.body.len() && 32 * chunk.body.len() > chunk.size as usize
        }
        _ => false,
    }
}

fn is_noise(bytes: &[u8]) -> bool {
    // An odd step meets every column of a table of numbers.
    let sample = bytes.iter().step_by((bytes.len() / ENTROPY_SAMPLES) | 1);
    let (mut counts, mut equal_pairs, samples) = ([0; 256], 0, sample.len());
    for &byte in sample {
        equal_pairs += counts[usize::from(byte)];
        counts[usize::from(byte)] += 1;
    }
    // In noise, one pair in 256 is equal.
    230 * equal_pairs <= samples * samples.saturating_sub(1) / 2
}
