//! Orders entries so that a walk through them holds few bases at a time.

use super::entry::{Entry, MAX_HELD_BYTES, NONE};
use crate::types::{
    error::{Error, Result},
    finding::Findings,
    id::Kind,
};

/// Gives deltas their kinds, and each entry its rank. Those that come with [`NONE`] for one are known to be unsound.
pub fn arrange(entries: &mut [Entry], base_sizes: &[u64], findings: &Findings) -> Result<Vec<u32>> {
    let (mut first_child, mut next_sibling) = (vec![NONE; entries.len()], vec![NONE; entries.len()]);
    let mut reached = Vec::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.rank != NONE) {
        if entry.base == NONE {
            reached.push(index as u32);
        } else if entries[entry.base as usize].size == base_sizes[index] {
            next_sibling[index] = std::mem::replace(&mut first_child[entry.base as usize], index as u32);
        }
    }
    let present = |index: u32| (index != NONE).then_some(index);
    let sibling = |&child: &u32| present(next_sibling[child as usize]);
    let children = |base: u32| std::iter::successors(present(first_child[base as usize]), sibling);
    let (roots, mut next) = (reached.len(), 0);
    while let Some(&base) = reached.get(next) {
        reached.extend(children(base));
        next += 1;
    }
    let (mut weights, mut magnitudes) = (vec![0_u32; entries.len()], vec![0_u8; entries.len()]);
    for &index in reached.iter().rev() {
        let (mut weight, mut magnitude) = (1, entries[index as usize].size.max(1).ilog2() as u8);
        for child in children(index) {
            (weight, magnitude) =
                (weight + weights[child as usize], magnitude.max(magnitudes[child as usize]));
        }
        (weights[index as usize], magnitudes[index as usize]) = (weight, magnitude);
    }
    // A card's batch takes as long as its largest object, so the large ones go together.
    reached[..roots].sort_by_key(|&root| std::cmp::Reverse(magnitudes[root as usize]));
    for (entry, _) in
        entries.iter_mut().zip(&weights).filter(|(entry, weight)| **weight == 0 && entry.rank != NONE)
    {
        findings.damage(
            format!("object {}", entry.id),
            "its base is damaged, has another size, or depends on it",
        );
        entry.rank = NONE;
    }

    let (mut order, mut due) =
        (Vec::with_capacity(reached.len()), Vec::from_iter(reached[..roots].iter().rev().copied()));
    while let Some(index) = due.pop() {
        let base =
            entries.get(entries[index as usize].base as usize).map(|base| (base.kind, base.peak_bytes));
        let entry = &mut entries[index as usize];
        let (kind, base_peak) = base.unwrap_or((entry.kind, 0));
        (entry.kind, entry.rank, entry.peak_bytes) =
            (kind, order.len() as u32, base_peak.max(entry.size).max(entry.raw_size));
        if entry.peak_bytes > MAX_HELD_BYTES && (base.is_some() || kind != Kind::Blob) {
            let limit = "only a blob that is neither a delta nor a base may have more than 2 GiB";
            return Err(Error::Refused(format!("{} {} is too large: {limit}", kind.name(), entry.id)));
        }
        order.push(index);
        let start = due.len();
        due.extend(children(index));
        due[start..].sort_unstable_by_key(|&child| std::cmp::Reverse(weights[child as usize]));
    }
    Ok(order)
}
