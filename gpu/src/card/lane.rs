//! A lane: one stream and the memory for one batch. Lanes run side by side, so that one's copies
//! overlap another's kernels.

use std::{sync::Arc, time::Duration};

use bytemuck::Pod;

use super::{
    desk::Desk,
    device::{Kernel, Step},
    driver::{Driver, WatchedStream},
    layout::Layout,
};
use crate::{
    memory::host::{HostMemory, Mapping},
    types::error::Error,
};

/// More than any card runs at once, so that no other lane's kernel finds room.
const HANG_BLOCKS: usize = 1024;

/// What a card's lanes have in common.
pub(super) struct CardMemory {
    pub gear_table: Mapping,
    pub filter: Mapping,
}

impl CardMemory {
    pub fn new(driver: &Driver, layout: Layout) -> Result<Arc<Self>, Error> {
        let table = bytemuck::cast_slice(&gearhash::DEFAULT_TABLE);
        let (mut sent, gear_table) = (HostMemory::new(table.len(), None)?, driver.allocate(table.len())?);
        sent.copy_from_slice(table);
        driver.stream()?.run([Step::CopyIn { from: sent.lend(0..table.len()), to: gear_table.address }])?;
        Ok(Arc::new(Self { gear_table, filter: driver.allocate(layout.filter_words * size_of::<u64>())? }))
    }
}

pub(crate) struct Lane {
    pub(super) layout: Layout,
    pub(super) stream: WatchedStream,
    pub(super) common: Arc<CardMemory>,
    /// On the card: the batch, which stays there from scan to pack, and then scratch.
    pub(super) work: Mapping,
    /// On the card: the records that describe the batch.
    pub(super) table: Mapping,
    /// On the host: records for the card, and records from it.
    pub(super) orders: HostMemory,
    results: HostMemory,
    /// On the host: a repack's bodies on their way in, and its frames on their way out.
    pub(super) transfer: HostMemory,
    /// Where each segment of the last scan lies in the batch.
    pub(super) segment_starts: Vec<usize>,
}

impl Lane {
    pub(super) fn new(driver: &Driver, layout: Layout, common: Arc<CardMemory>) -> Result<Self, Error> {
        Ok(Self {
            layout,
            stream: driver.stream()?,
            common,
            work: driver.allocate(layout.work_bytes())?,
            table: driver.allocate(layout.table_bytes())?,
            orders: HostMemory::new(layout.table_bytes(), Some(driver))?,
            results: HostMemory::new(layout.table_bytes(), Some(driver))?,
            transfer: HostMemory::new(layout.transfer_bytes(), Some(driver))?,
            segment_starts: Vec::new(),
        })
    }

    pub fn as_desk(&mut self) -> Desk<'_> {
        Desk {
            stream: &self.stream,
            memory: self.work.address,
            bytes: self.layout.work_bytes(),
            staging: &mut self.transfer,
        }
    }

    pub(super) fn scratch_address(&self) -> u64 {
        self.work.address + self.layout.scratch_offset() as u64
    }

    /// Appends records to the `used_bytes` of `orders`, and returns where they will lie in `table`.
    pub(super) fn order<T: Pod>(&mut self, used_bytes: &mut usize, records: &[T]) -> u64 {
        let start = std::mem::replace(used_bytes, *used_bytes + size_of_val(records));
        self.orders[start..*used_bytes].copy_from_slice(bytemuck::cast_slice(records));
        self.table.address + start as u64
    }

    pub(super) fn send_orders(&self, used_bytes: usize) -> Step {
        Step::CopyIn { from: self.orders.lend(0..used_bytes), to: self.table.address }
    }

    /// Copies records from the card, for [`Self::fetched`].
    pub(super) fn fetch<T: Pod>(&self, from: u64, count: usize) -> Step {
        Step::CopyOut { from, to: self.results.lend(0..count * size_of::<T>()) }
    }

    pub(super) fn fetched<T: Pod>(&self, count: usize) -> &[T] {
        bytemuck::cast_slice(&self.results[..count * size_of::<T>()])
    }

    /// Makes the card fail, for real.
    pub(super) fn fault(&mut self) -> Result<(), Error> {
        self.stream.run([Kernel::FAULT.launch(1, &[])])
    }

    /// Makes the card hang, for real.
    pub(super) fn hang(&mut self, period: Duration) -> Result<(), Error> {
        let mut order_bytes = 0;
        let started_at = self.order(&mut order_bytes, &[u64::MAX]);
        let hanging = Kernel::HANG.launch(HANG_BLOCKS, &[started_at, period.as_nanos() as u64]);
        self.stream.run([self.send_orders(order_bytes), hanging])
    }
}
