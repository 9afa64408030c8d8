//! The order of the new pack: commits, then each path's versions together, the newest first. A delta's base always
//! comes before it, so the pack is written as it is made.

use rayon::prelude::*;

use crate::{
    history::{Brought, History, Path},
    objects::{LARGE_BYTES, NONE, Objects},
    types::id::Kind,
};

pub struct Slot {
    pub entry: u32,
    pub path: Path,
    /// The slots of the versions that replaced it, or [`NONE`].
    pub successors: [u32; 2],
}

pub struct Lineup {
    pub slots: Vec<Slot>,
    /// For each entry, its object's slot, or [`NONE`].
    pub slot_of: Vec<u32>,
    /// The slots from here on are too large to search, and are copied as they are.
    pub searched: usize,
}

impl Lineup {
    /// It has what the refs reach, and all else that lies in a source which `is_replaced`.
    pub fn new(objects: &Objects, history: &History, is_replaced: &[bool]) -> Self {
        // The oldest commit that brings an object gives it its path and its age.
        let mut sightings = vec![None; objects.entries.len()];
        history
            .others
            .iter()
            .zip(0..)
            .for_each(|(it, age)| sightings[it.entry as usize] = Some((it.path, age)));
        for ((commit, brought), age) in history.commits.iter().zip(&history.brought).zip(0_u32..) {
            sightings[commit.entry as usize] = Some((Path::default(), age));
            brought.iter().for_each(|it| sightings[it.entry as usize] = Some((it.path, age)));
        }
        let first_copies: Vec<u32> =
            objects.entries.par_iter().map(|entry| objects.find(entry.id).unwrap_or(NONE)).collect();
        for (entry, &first) in objects
            .entries
            .iter()
            .zip(&first_copies)
            .filter(|(entry, first)| is_replaced[entry.source as usize] && **first != NONE)
        {
            // Nothing is known of an unreachable one but its size.
            sightings[first as usize].get_or_insert((Path { name: 0, whole: 1 }, !(entry.size as u32)));
        }

        let key = |(entry, sighting): (u32, &Option<(Path, u32)>)| {
            let ((path, age), it) = ((*sighting)?, &objects[entry]);
            let place =
                [Kind::Commit, Kind::Tag, Kind::Tree, Kind::Blob].iter().position(|&kind| kind == it.kind);
            Some(if it.size > LARGE_BYTES {
                (4, 0, 0, it.rank, entry)
            } else {
                (place? as u8, path.name, path.whole, age, entry)
            })
        };
        let mut keys = Vec::from_iter((0..).zip(&sightings).filter_map(key));
        keys.par_sort_unstable();
        let path_of = |entry: u32| sightings[entry as usize].map_or(Path::default(), |(path, _)| path);
        let mut slots = Vec::from_iter(keys.iter().map(|&(.., entry)| Slot {
            entry,
            path: path_of(entry),
            successors: [NONE; 2],
        }));
        let mut slot_of = vec![NONE; objects.entries.len()];
        slots.iter().zip(0..).for_each(|(slot, number)| slot_of[slot.entry as usize] = number);
        let slot_of = Vec::from_iter(
            first_copies.iter().map(|&first| slot_of.get(first as usize).copied().unwrap_or(NONE)),
        );

        let mut relate = |one: u32, other: u32| {
            let (one, other) = (slot_of[one as usize], slot_of.get(other as usize).copied().unwrap_or(NONE));
            if let Some(Slot { successors, .. }) = slots
                .get_mut(one.max(other) as usize)
                .filter(|it| !it.successors.contains(&one.min(other)) && one != other)
            {
                *successors = [one.min(other), successors[0]];
            }
        };
        history.brought.iter().flatten().for_each(|&Brought { entry, replaces, .. }| relate(entry, replaces));
        for commit in &history.commits {
            commit
                .parents
                .iter()
                .for_each(|&parent| relate(commit.entry, history.commits[parent as usize].entry));
        }
        Self { searched: keys.partition_point(|key| key.0 < 4), slots, slot_of }
    }
}
