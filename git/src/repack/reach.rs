//! The new pack's index, reverse index and reachability bitmaps.

use std::collections::{BTreeMap, BinaryHeap};

use rayon::prelude::*;

use super::{lineup::Lineup, replace::NewFiles, write::Written};
use crate::{
    crew::Crew,
    format::{
        bitmap::{self, Bits},
        pack_index,
    },
    history::History,
    objects::Objects,
    types::error::Result,
};

const MAX_TIPS: usize = 100;
/// Besides the tips. The gaps between them grow with their age, since most fetches are of recent history.
const MAX_WAYPOINTS: usize = 200;

/// By their places in the history.
fn bitmaps(history: &History, lineup: &Lineup, most: usize) -> BTreeMap<u32, Bits> {
    let mut tips = history.tips.clone();
    tips.sort_unstable();
    tips.dedup();
    let count = history.commits.len();
    let waypoints =
        (1..MAX_WAYPOINTS).map(|step| (step * step * count / MAX_WAYPOINTS.pow(2)).max(20 * step));
    let mut chosen = Vec::from_iter(
        tips.into_iter()
            .take(MAX_TIPS)
            .chain(waypoints.filter(|&place| place < count).map(|place| place as u32))
            .take(most),
    );
    chosen.sort_unstable();

    let mut made = BTreeMap::new();
    for start in chosen.into_iter().rev() {
        let (mut bits, mut due) =
            (Bits::new(lineup.slots.len()), BinaryHeap::from([std::cmp::Reverse(start)]));
        while let Some(std::cmp::Reverse(place)) = due.pop() {
            let commit = &history.commits[place as usize];
            let slot = lineup.slot_of[commit.entry as usize];
            match made.get(&place) {
                _ if bits.has(slot) => {}
                Some(reached) => bits.add(reached),
                None => {
                    bits.set(slot);
                    history.brought[place as usize]
                        .iter()
                        .for_each(|it| bits.set(lineup.slot_of[it.entry as usize]));
                    due.extend(commit.parents.iter().copied().map(std::cmp::Reverse));
                }
            }
        }
        made.insert(start, bits);
    }
    made
}

/// Without a `history`, there are no bitmaps.
pub fn write_indexes(
    objects: &Objects,
    lineup: &Lineup,
    history: Option<&History>,
    written: &Written,
    files: &NewFiles,
    crew: &Crew,
) -> Result<()> {
    let (hash, Written { listings, checksum }) = (objects.hash, written);
    let mut by_id = Vec::from_iter(0..listings.len() as u32);
    by_id.par_sort_unstable_by_key(|&slot| listings[slot as usize].id);
    let mut places = vec![0; listings.len()];
    by_id.iter().zip(0..).for_each(|(&slot, place)| places[slot as usize] = place);
    let write_plain = || {
        files.write(
            "idx",
            &pack_index::write(
                hash,
                &Vec::from_iter(by_id.iter().map(|&slot| listings[slot as usize])),
                *checksum,
            ),
        )?;
        files.write("rev", &pack_index::write_reverse(hash, &places, *checksum))
    };
    let write_bitmaps = |history: &History| {
        let mut kinds = [(); 4].map(|()| Bits::new(listings.len()));
        lineup
            .slots
            .iter()
            .zip(0..)
            .for_each(|(slot, bit)| kinds[objects[slot.entry].kind as usize - 1].set(bit));
        let made =
            bitmaps(history, lineup, (crew.memory_bytes as usize / 4 / listings.len().div_ceil(8)).max(1));
        let place_of =
            |commit: u32| places[lineup.slot_of[history.commits[commit as usize].entry as usize] as usize];
        let commits = Vec::from_iter(made.iter().map(|(&commit, bits)| (place_of(commit), bits)));
        let names = by_id.iter().map(|&slot| lineup.slots[slot as usize].path.name);
        files.write("bitmap", &bitmap::write(hash, *checksum, &kinds, &commits, names))
    };
    let (plain, reach) = rayon::join(write_plain, || history.map_or(Ok(()), write_bitmaps));
    plain.and(reach)
}
