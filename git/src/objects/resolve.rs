//! Making many objects on the CPU, each delta applied once.

use std::{collections::HashSet, sync::Arc};

use rayon::prelude::*;

use super::{
    entry::{LARGE_BYTES, NONE},
    table::Objects,
};
use crate::{format::delta::Delta, types::error::Result};

/// Besides what the chain of its first object costs, a run has up to this many bytes.
const RUN_BYTES: u64 = 32 << 20;

pub type Content = Arc<Vec<u8>>;

pub struct Visit<'a> {
    pub index: u32,
    pub content: &'a Content,
    /// That of the entry which it is a delta of.
    pub base: Option<&'a [u8]>,
}

impl Objects {
    pub(super) fn make(&self, index: u32, base: Option<&[u8]>) -> Result<Content> {
        let raw = self.raw(index)?;
        let Some(base) = base else { return Ok(Arc::new(raw.into_owned())) };
        let delta = Delta::parse(&raw).filter(|delta| delta.size == self[index].size);
        delta.and_then(|delta| delta.apply(base)).map(Arc::new).ok_or_else(|| self.changed(index))
    }

    pub fn chain(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |&index| Some(self[index].base).filter(|&base| base != NONE))
    }

    /// Visits each of `wanted`, which are in the order of their ranks, on all cores. Large ones are taken one by one.
    pub fn resolve(&self, wanted: &[u32], visit: impl Fn(Visit) -> Result<()> + Sync) -> Result<()> {
        let (large, small): (Vec<u32>, Vec<u32>) =
            wanted.iter().partition(|&&index| self[index].peak_bytes > LARGE_BYTES);
        let total_bytes: u64 = small.iter().map(|&index| self[index].size).sum();
        let run_bytes = (total_bytes / (8 * rayon::current_num_threads() as u64)).min(RUN_BYTES);
        let (mut runs, mut rest) = (vec![&large[..]], &small[..]);
        while let Some(&first) = rest.first() {
            let most_bytes =
                run_bytes + 2 * self.chain(first).skip(1).map(|index| self[index].size).sum::<u64>();
            let sums =
                rest.iter().scan(0, |sum, &index| Some(std::mem::replace(sum, *sum + self[index].size)));
            let count = sums.take_while(|&before| before <= most_bytes).count();
            runs.extend(rest.split_off(..count));
        }
        runs.into_par_iter().with_max_len(1).try_for_each(|run| self.resolve_run(run, &visit))
    }

    fn resolve_run(&self, wanted: &[u32], visit: &impl Fn(Visit) -> Result<()>) -> Result<()> {
        let (mut needed, mut steps) = (HashSet::new(), Vec::new());
        for &index in wanted {
            let start = steps.len();
            steps.extend(
                self.chain(index).take_while(|&link| needed.insert(link)).map(|link| (link, link == index)),
            );
            steps[start..].reverse();
        }
        // Backwards, the first use of a base is its last.
        let is_last_use =
            Vec::from_iter(steps.iter().rev().map(|&(index, _)| needed.remove(&self[index].base)));
        let mut bases: Vec<Content> = Vec::new();
        for (&(index, is_wanted), &is_last_use) in steps.iter().zip(is_last_use.iter().rev()) {
            let base = bases.last().filter(|_| self[index].base != NONE).map(|content| &content[..]);
            let content = self.make(index, base)?;
            if is_wanted {
                visit(Visit { index, content: &content, base })?;
            }
            bases.truncate(bases.len() - usize::from(is_last_use));
            if !needed.contains(&index) {
                bases.push(content);
            }
        }
        Ok(())
    }
}
