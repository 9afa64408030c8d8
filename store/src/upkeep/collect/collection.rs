//! A collection: every step that there is to take, as things stood when it began.

use roaring::RoaringTreemap;

use super::{
    collector::{Collected, Collector},
    files::{ALL, Files},
    orphans,
};
use crate::{
    bodies::Inboxes,
    db::rows::FileNumber,
    ledger::ROWS_PER_WRITE,
    types::{Error, Result},
    upkeep::compact,
};

pub fn collect(collector: &Collector, inboxes: &Inboxes, progress: &dyn Fn(&Collected)) -> Result<Collected> {
    let Collector { ledger, room, .. } = collector;
    let mut collection = Collection::begin(collector, progress)?;
    collection.delete_garbage()?;
    collection.give_back_files(inboxes)?;
    if room.can_flush() {
        compact::settle_debts(&room.usage, &collector.closing)?;
    }
    ledger.db.purge()?;
    collector.weigh_garbage()?;
    room.usage.measure()?;
    room.admit();
    let chunks_live = ledger.books.totals().chunks;
    Ok(Collected { chunks_live, disk_bytes_after: room.usage.disk_bytes(), ..collection.report })
}

/// Gives back only the space of bodies that no slot points to.
pub fn give_back_files(collector: &Collector, inboxes: &Inboxes) -> Result<()> {
    Collection::begin(collector, &|_| {})?.give_back_files(inboxes)
}

struct Collection<'a> {
    collector: &'a Collector,
    report: Collected,
    progress: &'a dyn Fn(&Collected),
}

impl<'a> Collection<'a> {
    fn begin(collector: &'a Collector, progress: &'a dyn Fn(&Collected)) -> Result<Self> {
        let Collector { ledger, room, closing, .. } = collector;
        closing.check_open().and_then(|()| ledger.db.check_writable())?;
        room.ballast.spend_if_needed();
        room.usage.measure()?;
        let disk_bytes = room.usage.disk_bytes();
        let report =
            Collected { disk_bytes_before: disk_bytes, disk_bytes_after: disk_bytes, ..Collected::default() };
        Ok(Self { collector, report, progress })
    }

    fn delete_garbage(&mut self) -> Result<()> {
        let collector = self.collector;
        let is_inexact = collector.ask(|census| census.has_lost_subtractions)?;
        collector.recount_if(|| Ok(is_inexact))?;
        // The second time finds the bases of the deltas that the first has deleted.
        self.sweep()?;
        self.sweep()?;
        if orphans::release(collector)? {
            self.sweep()?;
        }
        let mut next = (self.report.chunks_freed > 0).then(Vec::new);
        while let Some(from) = next {
            next = Some(collector.forget_sketches(&from)?).filter(|next| !next.is_empty());
        }
        Ok(())
    }

    fn sweep(&mut self) -> Result<()> {
        let mut garbage = self.collector.garbage()?.into_iter();
        loop {
            (self.progress)(&self.report);
            let slots = RoaringTreemap::from_iter(garbage.by_ref().take(ROWS_PER_WRITE));
            let is_last = slots.is_empty();
            if !self.collector.sweep(Some(slots), &mut self.report)? && is_last {
                return Ok(());
            }
        }
    }

    fn give_back_files(&mut self, inboxes: &Inboxes) -> Result<()> {
        let Collector { room, ledger, .. } = self.collector;
        match self.collector.trays.empty().and(inboxes.empty()) {
            Err(Error::Damaged(cause)) => {
                tracing::warn!(%cause, "a body file waits, since its neighbour is damaged")
            }
            emptied => tolerate_full(emptied)?,
        }
        // On a disk without a free byte, dropping dead files must still go ahead.
        self.rewrite(|files| files.worst(ALL).collect(), || true)?;
        // An update of a backup checks dead bodies too.
        let damaged = ledger.books.damage.read().files.clone();
        let present =
            |files: &Files| damaged.into_iter().filter(|&number| files.get(number).is_some()).collect();
        tolerate_full(self.rewrite(present, || true))?;
        let small_bytes = ledger.db.sizes.file_bytes / 16;
        tolerate_full(self.rewrite(|files| files.untidy(ALL / 8, small_bytes), || true))?;
        tolerate_full(self.rewrite(|files| files.worst(1).collect(), || room.shortfall_bytes() > 0))?;
        if room.can_flush() { ledger.db.flush() } else { Ok(()) }
    }

    fn rewrite(
        &mut self,
        choose: impl FnOnce(&Files) -> Vec<FileNumber>,
        goes_on: impl Fn() -> bool,
    ) -> Result<()> {
        let files = self.collector.ask(|census| choose(&census.files))?;
        let mut rest = files.as_slice();
        while !rest.is_empty() && goes_on() {
            rest = &rest[self.collector.rewrite(rest, &mut self.report)?..];
            (self.progress)(&self.report);
        }
        Ok(())
    }
}

fn tolerate_full(outcome: Result<()>) -> Result<()> {
    if outcome == Err(Error::Full) {
        tracing::warn!("the disk is too full to rewrite files, so the collection frees only whole ones");
        return Ok(());
    }
    outcome
}
