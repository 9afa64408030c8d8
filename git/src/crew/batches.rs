//! Cuts a task into batches that fit a desk or the host's memory, runs several at once, and hands on their results in order.

use std::{borrow::Cow, ops::Range, sync::mpsc, time::Instant};

use parking_lot::Mutex;
use quern_gpu::git::{Built, DeskSize, Purpose, Recipe};

use super::hands::Crew;
use crate::{
    format::delta::Delta,
    objects::{NONE, Objects},
    types::error::{Error, Result},
};

/// One thread prepares a batch, so a desk full of small objects would keep the card waiting.
const ENOUGH_OBJECTS: usize = 1 << 15;

/// Items that each need some objects.
pub trait Task: Sync {
    type Output: Send;

    const PURPOSE: Purpose;

    fn items(&self) -> usize;

    fn needs(&self, item: usize) -> impl Iterator<Item = u32>;

    fn on_desk(
        &self,
        items: Range<usize>,
        desk: OnDesk,
    ) -> std::result::Result<Self::Output, quern_gpu::Error>;

    /// `needed` is in the order of ranks.
    fn on_cpu(&self, items: Range<usize>, needed: &[u32]) -> Result<Self::Output>;
}

/// A batch's objects, made on a desk.
pub struct OnDesk<'a, 'desk> {
    pub built: Built<'a, 'desk>,
    /// For each entry that the batch needs, its number on the desk.
    pub places: &'a [u32],
}

struct Batch {
    items: Range<usize>,
    needed: Vec<u32>,
    /// With the rest of their chains. `None` if the batch is not for a desk.
    chains: Option<Vec<u32>>,
}

struct Planner<'a, T> {
    task: &'a T,
    objects: &'a Objects,
    desk: Option<DeskSize>,
    host_bytes: u64,
    next_item: usize,
    /// For each entry, twice the number of the last batch that has it, and one more if that needs it for itself.
    marks: Vec<u32>,
    batches: u32,
}

impl<T: Task> Planner<'_, T> {
    fn cost(&self, index: u32) -> u64 {
        T::PURPOSE.cost(self.objects[index].size, self.objects[index].raw_size)
    }

    fn suits_a_desk(&self, item: usize) -> bool {
        self.desk.is_some_and(|desk| {
            self.task.needs(item).all(|index| self.objects[index].peak_bytes <= desk.object_bytes)
        })
    }

    fn next(&mut self) -> Option<Batch> {
        if self.next_item == self.task.items() {
            return None;
        }
        let for_desk = self.desk.and_then(|desk| self.fill(true, desk.bytes));
        for_desk.or_else(|| self.fill(false, self.host_bytes))
    }

    /// The CPU takes its first item whatever that needs, and then only those that do not suit a desk.
    fn fill(&mut self, is_for_desk: bool, room: u64) -> Option<Batch> {
        self.batches += 1;
        let (start, present) = (self.next_item, 2 * self.batches);
        let (mut needed, mut chains, mut used) = (Vec::new(), Vec::new(), 0_u64);
        while self.next_item < self.task.items() && !(is_for_desk && chains.len() >= ENOUGH_OBJECTS) {
            let (is_forced, before) = (!is_for_desk && self.next_item == start, (needed.len(), chains.len()));
            let mut suits = true;
            for index in self.task.needs(self.next_item) {
                if self.marks[index as usize] == present + 1 {
                    continue;
                }
                suits &= self.desk.is_some_and(|desk| self.objects[index].peak_bytes <= desk.object_bytes);
                for link in self.objects.chain(index).take(if is_for_desk { usize::MAX } else { 1 }) {
                    if self.marks[link as usize] >= present {
                        break;
                    }
                    (self.marks[link as usize], used) = (present, used.saturating_add(self.cost(link)));
                    chains.push(link);
                }
                self.marks[index as usize] = present + 1;
                needed.push(index);
            }
            let belongs = if is_for_desk { suits } else { !self.suits_a_desk(self.next_item) };
            if !is_forced && (used > room || !belongs) {
                needed.truncate(before.0);
                chains.truncate(before.1);
                break;
            }
            self.next_item += 1;
        }
        (self.next_item > start).then(|| Batch {
            items: start..self.next_item,
            needed,
            chains: is_for_desk.then_some(chains),
        })
    }
}

impl Crew<'_> {
    pub(crate) fn run<T: Task>(
        &self,
        objects: &Objects,
        task: &T,
        mut consume: impl FnMut(T::Output) -> Result<()> + Send,
    ) -> Result<()> {
        let desk = self.desks.and_then(|desks| desks.size());
        // Hashing holds no batch in memory, but must stop now and then to look up.
        let host_bytes = if T::PURPOSE == Purpose::Ids { 16 << 30 } else { self.memory_bytes / 4 };
        let marks = vec![0; objects.entries.len()];
        let mut planner = Planner { task, objects, desk, host_bytes, next_item: 0, marks, batches: 0 };
        let Some(desk) = desk else {
            return std::iter::from_fn(|| planner.next())
                .try_for_each(|batch| consume(self.on_cpu(objects, task, batch)?));
        };
        // Each desk's thread plans a batch and tries it. The order of these receivers is that of the batches.
        let (turns, in_order) = mpsc::sync_channel(desk.count);
        let planner = &Mutex::new(planner);
        std::thread::scope(|scope| {
            for turns in vec![turns; desk.count] {
                scope.spawn(move || {
                    let mut places = vec![NONE; objects.entries.len()];
                    loop {
                        let (reply, outcome) = mpsc::sync_channel(1);
                        let mut planner = planner.lock();
                        let Some(batch) = planner.next().filter(|_| turns.send(outcome).is_ok()) else {
                            return;
                        };
                        drop(planner);
                        _ = reply.send((self.on_desk(objects, task, &batch, &mut places), batch));
                    }
                });
            }
            in_order.into_iter().try_for_each(|outcome| {
                let (output, batch) = outcome.recv().map_err(|_| Error::Stopped)?;
                consume(output?.map_or_else(|| self.on_cpu(objects, task, batch), Ok)?)
            })
        })
    }

    fn on_cpu<T: Task>(
        &self,
        objects: &Objects,
        task: &T,
        Batch { items, mut needed, .. }: Batch,
    ) -> Result<T::Output> {
        self.go_on()?;
        let started = Instant::now();
        needed.sort_unstable_by_key(|&index| objects[index].rank);
        let output = task.on_cpu(items, &needed);
        self.count(false, started.elapsed(), needed.iter().map(|&index| objects[index].size).sum());
        output
    }

    /// `None` leaves it to the CPU.
    fn on_desk<T: Task>(
        &self,
        objects: &Objects,
        task: &T,
        batch: &Batch,
        places: &mut [u32],
    ) -> Result<Option<T::Output>> {
        self.go_on()?;
        let Some((desks, mut all)) = self.desks.zip(batch.chains.clone()) else { return Ok(None) };
        all.sort_unstable_by_key(|&index| objects[index].rank);
        all.iter().zip(0..).for_each(|(&index, place)| places[index as usize] = place);
        let raws = all.iter().map(|&index| objects.raw(index)).collect::<Result<Vec<Cow<_>>>>()?;
        let mut recipes = Vec::with_capacity(all.len());
        for (&index, raw) in all.iter().zip(&raws) {
            let (entry, is_delta) = (&objects[index], objects[index].base != NONE);
            let bytes = if is_delta { Delta::parse(raw).map_or(&[][..], |delta| delta.steps) } else { raw };
            let base = is_delta.then(|| places[entry.base as usize]);
            recipes.push(Recipe { kind: entry.kind, size: entry.size as u32, base, bytes, is_needed: false });
        }
        batch.needed.iter().for_each(|&index| recipes[places[index as usize] as usize].is_needed = true);
        let mut output = None;
        desks.with_desk(&mut |desk| {
            let started = Instant::now();
            let built = desk.build(&recipes, T::PURPOSE)?;
            output = Some(task.on_desk(batch.items.clone(), OnDesk { built, places })?);
            self.count(true, started.elapsed(), batch.needed.iter().map(|&index| objects[index].size).sum());
            Ok(())
        });
        Ok(output)
    }
}
