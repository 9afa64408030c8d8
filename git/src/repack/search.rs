//! Chooses each object's base. A delta is measured against every candidate, and the choice weighs its size against
//! the depth of the chain that it would join.

use std::{collections::BTreeSet, ops::Range, sync::OnceLock};

use quern_gpu::git::{Pair, Purpose};
use rayon::prelude::*;

use super::lineup::Lineup;
use crate::{
    crew::{Crew, OnDesk, Task},
    format::differ::{Base, index_of},
    objects::{Content, NONE, Objects, Visit},
    types::error::Result,
};

/// As Git's default.
const MAX_DEPTH: u8 = 50;
/// A delta of a smaller object gains nothing.
const LEAST_BYTES: u64 = 50;
/// The first so many candidates are the likeliest, and set the limit for the rest.
const FIRST_ROUND: usize = 3;
/// A later one's delta may be so many times the best so far, since its chain may be the shorter.
const SLACK: u32 = 4;
/// A delta that is this share of its object is short enough, however much shorter the best is.
const NEGLIGIBLE_SHARE: u32 = 512;
/// How far back in the lineup the further candidates are.
const STEPS: [u32; 8] = [2, 3, 5, 8, 13, 21, 34, 55];
const DEEP_WINDOW: u32 = 250;
/// An object has fewer candidates than its window if they would take more than this.
const WINDOW_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub struct Choice {
    /// A slot.
    pub base: u32,
    pub delta_bytes: u32,
}

/// An object, with its index once it is a base.
type Indexed = (Content, OnceLock<Vec<u32>>);

/// Objects in memory.
pub struct Held(Vec<OnceLock<Box<Indexed>>>);

impl Held {
    pub fn new(objects: &Objects, needed: &[u32]) -> Result<Self> {
        let held = Self(objects.entries.iter().map(|_| OnceLock::new()).collect());
        objects.resolve(needed, |Visit { index, content, .. }| {
            held.0[index as usize].get_or_init(|| Box::new((content.clone(), OnceLock::new())));
            Ok(())
        })?;
        Ok(held)
    }

    pub fn bytes(&self, entry: u32) -> &[u8] {
        self.0[entry as usize].get().map_or(&[], |held| &held.0)
    }

    pub fn base(&self, entry: u32) -> Base<'_> {
        let index =
            self.0[entry as usize].get().map_or(&[0][..], |held| held.1.get_or_init(|| index_of(&held.0)));
        Base::new(self.bytes(entry), index)
    }
}

struct Search<'a> {
    objects: &'a Objects,
    lineup: &'a Lineup,
    /// For each slot, the earlier ones of its name that are nearest in size.
    peers: Vec<[u32; 2]>,
    sizes: Vec<u32>,
    /// Where each slot's kind begins.
    firsts: Vec<u32>,
    steps: Vec<u32>,
}

impl Search<'_> {
    fn candidates(&self, slot: usize) -> impl Iterator<Item = u32> {
        let (size, first) = (u64::from(self.sizes[slot]), self.firsts[slot]);
        let ([one, other], [smaller, larger]) = (self.lineup.slots[slot].successors, self.peers[slot]);
        let likely = [one, other, (slot as u32).wrapping_sub(1), smaller, larger];
        let distinct = (0..likely.len())
            .filter(move |&at| !likely[..at].contains(&likely[at]))
            .map(move |at| likely[at]);
        let earlier = self
            .steps
            .iter()
            .map(move |&step| (slot as u32).wrapping_sub(step))
            .filter(move |it| !likely.contains(it));
        let may_serve = move |base: &u32| {
            size >= LEAST_BYTES
                && (first..slot as u32).contains(base)
                && 2 * u64::from(self.sizes[*base as usize]) > size
        };
        distinct.chain(earlier).filter(may_serve).scan(0, |bytes, base| {
            *bytes += u64::from(self.sizes[base as usize]);
            (*bytes <= WINDOW_BYTES).then_some(base)
        })
    }

    /// `measure` turns the limits of pairs of slots into their deltas' sizes, or [`NONE`].
    fn in_rounds<E>(
        &self,
        slots: Range<usize>,
        mut measure: impl FnMut(&mut [Pair]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Measured, E> {
        let (start, mut best) = (slots.start, vec![NONE; slots.len()]);
        let mut rounds = [Vec::new(), Vec::new()];
        for (pairs, ranks) in rounds.iter_mut().zip([0..FIRST_ROUND, FIRST_ROUND..usize::MAX]) {
            for (slot, &best) in slots.clone().zip(&best) {
                let size = self.sizes[slot];
                let bytes =
                    self.most_bytes(slot).min(best.saturating_mul(SLACK).max(size / NEGLIGIBLE_SHARE));
                let bases = self.candidates(slot).take(ranks.end).skip(ranks.start);
                // What the base is too short for must be inserted.
                pairs.extend(
                    bases
                        .filter(|&base| size.saturating_sub(self.sizes[base as usize]) < bytes)
                        .map(|base| Pair { target: slot as u32, base, bytes }),
                );
            }
            measure(pairs)?;
            pairs.retain(|pair| pair.bytes != NONE);
            pairs.iter().for_each(|pair| {
                best[pair.target as usize - start] = best[pair.target as usize - start].min(pair.bytes)
            });
        }
        Ok((slots, rounds))
    }

    /// A longer delta would hardly deflate to less than the object does.
    fn most_bytes(&self, slot: usize) -> u32 {
        self.sizes[slot] / 2
    }

    fn entry(&self, slot: u32) -> u32 {
        self.lineup.slots[slot as usize].entry
    }
}

/// The deltas that kept to their limits, by round and then by target.
type Measured = (Range<usize>, [Vec<Pair>; 2]);

impl Task for Search<'_> {
    type Output = Measured;

    const PURPOSE: Purpose = Purpose::Deltas;

    fn items(&self) -> usize {
        self.lineup.searched
    }

    fn needs(&self, slot: usize) -> impl Iterator<Item = u32> {
        self.candidates(slot).chain([slot as u32]).map(|slot| self.entry(slot))
    }

    fn on_desk(
        &self,
        slots: Range<usize>,
        mut desk: OnDesk,
    ) -> std::result::Result<Measured, quern_gpu::Error> {
        let place = |slot: u32| desk.places[self.entry(slot) as usize];
        self.in_rounds(slots, |pairs| desk.built.measure(pairs, &place))
    }

    fn on_cpu(&self, slots: Range<usize>, needed: &[u32]) -> Result<Measured> {
        let held = Held::new(self.objects, needed)?;
        self.in_rounds(slots, |pairs| {
            pairs.par_iter_mut().with_max_len(1024).for_each(|Pair { target, base, bytes }| {
                let measured =
                    held.base(self.entry(*base)).measure(held.bytes(self.entry(*target)), *bytes as usize);
                *bytes = measured.map_or(NONE, |bytes| bytes as u32);
            });
            Ok(())
        })
    }
}

fn peers_by_size(lineup: &Lineup, sizes: &[u32]) -> Vec<[u32; 2]> {
    let numbers = Vec::from_iter(0..sizes.len() as u32);
    let names = numbers.par_chunk_by(|&one, &next| {
        lineup.slots[one as usize].path.name >> 16 == lineup.slots[next as usize].path.name >> 16
    });
    let peers_in = |slots: &[u32]| {
        let mut earlier = BTreeSet::new();
        Vec::from_iter(slots.iter().map(|&slot| {
            let key = (sizes[slot as usize], slot);
            let peers = [earlier.range(..key).next_back(), earlier.range(key..).next()]
                .map(|peer| peer.map_or(NONE, |&(_, slot)| slot));
            earlier.insert(key);
            peers
        }))
    };
    names.flat_map_iter(peers_in).collect()
}

/// For each slot.
pub fn choose_bases(
    objects: &Objects,
    lineup: &Lineup,
    is_deep: bool,
    crew: &Crew,
) -> Result<Vec<Option<Choice>>> {
    let searched = &lineup.slots[..lineup.searched];
    let sizes = Vec::from_iter(searched.iter().map(|slot| objects[slot.entry].size as u32));
    let mut firsts = Vec::with_capacity(searched.len());
    for run in searched.chunk_by(|one, next| objects[one.entry].kind == objects[next.entry].kind) {
        firsts.extend(std::iter::repeat_n(firsts.len() as u32, run.len()));
    }
    let steps = if is_deep { (2..=DEEP_WINDOW).collect() } else { STEPS.into() };
    let search = Search { objects, lineup, peers: peers_by_size(lineup, &sizes), sizes, firsts, steps };

    let weights =
        Vec::from_iter((0..MAX_DEPTH).map(|depth| f64::from(MAX_DEPTH) / f64::from(MAX_DEPTH - depth)));
    let (mut choices, mut depths) = (vec![None; lineup.slots.len()], vec![0_u8; searched.len()]);
    crew.run(objects, &search, |(slots, rounds)| {
        let mut rounds = rounds.each_ref().map(|pairs| pairs.iter().peekable());
        for slot in slots {
            let (mut least, mut chosen) = (f64::from(search.most_bytes(slot)), None);
            for pair in rounds
                .iter_mut()
                .flat_map(|pairs| std::iter::from_fn(|| pairs.next_if(|pair| pair.target as usize == slot)))
            {
                let score = weights
                    .get(usize::from(depths[pair.base as usize]))
                    .map(|weight| weight * f64::from(pair.bytes));
                if let Some(score) = score.filter(|&score| score < least) {
                    (least, chosen) = (score, Some(Choice { base: pair.base, delta_bytes: pair.bytes }));
                }
            }
            depths[slot] = chosen.map_or(0, |choice| depths[choice.base as usize] + 1);
            choices[slot] = chosen;
        }
        Ok(())
    })?;
    Ok(choices)
}
