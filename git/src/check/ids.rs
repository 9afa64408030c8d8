//! Checks that each object has the id that it is listed under. Only the CPU can find one wrong.

use std::{io, ops::Range};

use quern_gpu::git::Purpose;
use rayon::prelude::*;

use crate::{
    crew::{Crew, OnDesk, Task},
    objects::{LARGE_BYTES, NONE, Objects, Visit},
    types::{
        error::{Error, Result},
        finding::Findings,
        id::{Hasher, Id},
    },
};

struct Ids<'a> {
    objects: &'a Objects,
    findings: &'a Findings,
    entries: &'a [u32],
}

impl Ids<'_> {
    fn judge(&self, index: u32, found: Option<Id>) {
        match found {
            Some(id) if id == self.objects[index].id => {}
            Some(id) => {
                self.findings.damage(self.objects.label(index), format!("its bytes have the id {id}"))
            }
            None => {
                self.findings.damage(self.objects.label(index), "its bytes were made for a SHA-1 collision")
            }
        }
    }
}

impl Task for Ids<'_> {
    /// Those that a desk has not confirmed.
    type Output = Vec<u32>;

    const PURPOSE: Purpose = Purpose::Ids;

    fn items(&self) -> usize {
        self.entries.len()
    }

    fn needs(&self, item: usize) -> impl Iterator<Item = u32> {
        [self.entries[item]].into_iter()
    }

    fn on_desk(
        &self,
        items: Range<usize>,
        mut desk: OnDesk,
    ) -> std::result::Result<Vec<u32>, quern_gpu::Error> {
        let ids = desk.built.ids(self.objects.hash)?;
        let is_doubted = |&index: &u32| {
            ids[desk.places[index as usize] as usize]
                .is_none_or(|id| !id.starts_with(self.objects[index].id.as_bytes()))
        };
        Ok(self.entries[items].iter().copied().filter(is_doubted).collect())
    }

    fn on_cpu(&self, _: Range<usize>, needed: &[u32]) -> Result<Vec<u32>> {
        let objects = self.objects;
        let (streamed, held): (Vec<u32>, Vec<u32>) = needed
            .iter()
            .partition(|&&index| objects[index].size > LARGE_BYTES && objects[index].base == NONE);
        streamed.into_par_iter().try_for_each(|index| {
            let mut hasher = Hasher::of_object(objects.hash, objects[index].kind, objects[index].size);
            io::copy(&mut objects.stream(index)?, &mut hasher)
                .map_err(Error::at(&objects.source_of(index).path))?;
            self.judge(index, hasher.finish());
            Ok(())
        })?;
        objects.resolve(&held, |Visit { index, content, .. }| {
            self.judge(index, Id::of(objects.hash, objects[index].kind, content));
            Ok(())
        })?;
        Ok(Vec::new())
    }
}

pub fn check(objects: &Objects, crew: &Crew, findings: &Findings) -> Result<()> {
    let (task, mut doubted) = (Ids { objects, findings, entries: &objects.order }, Vec::new());
    crew.run(objects, &task, |more| {
        doubted.extend(more);
        Ok(())
    })?;
    task.on_cpu(0..0, &doubted).map(drop)
}
