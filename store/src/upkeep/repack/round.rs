//! A round: threads take pages of unseen chunks, oldest first.
//!
//! It waits for recoders, which wait for uploads, which wait for room. So it must never keep the collector
//! out: it pins its bases as an upload does, and a change to a slot that has moved meanwhile is void.

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread,
    time::Instant,
};

use parking_lot::Mutex;
use quern_proto::recode::Recoder;

use super::{
    output::Outputs,
    page::{Plan, Turn, Worker, Workshop},
    report::{Repacked, Stage},
};
use crate::{
    bodies::Shelves,
    db::{
        Table, keys,
        rows::{self, Slot, SlotRow},
    },
    ledger::Ledger,
    pins::Pins,
    space::Room,
    types::{Error, Result, sync::Closing},
};

/// A recoder gets one more, which comes before them.
const MAX_CHUNKS_PER_PAGE: usize = 1023;
/// Bounds the memory for a round's sketches and rows.
const MAX_CHUNKS_PER_ROUND: usize = 1 << 17;

/// Who does a round's work, and for how long.
pub struct RepackCrew<'a> {
    pub threads: usize,
    /// The size of a page's chunks once decoded. A thread holds one page.
    pub page_bytes: usize,
    /// Lends a recoder for one page, and may wait for one. Pages ask in order.
    pub recoder: &'a (dyn Fn() -> Box<dyn Recoder + 'a> + Sync),
    /// Asked before each page but the first, with the chunks dealt out so far.
    pub goes_on: &'a (dyn Fn(u64) -> bool + Sync),
}

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RepackRound {
    pub repacked: Repacked,
    /// No unseen chunk was left when it ended.
    pub is_last: bool,
    /// The next round needs the room that [`Store::reclaim_repacked`](crate::Store::reclaim_repacked) makes.
    pub is_short_of_room: bool,
}

struct Dealer {
    /// `None` past the last slot.
    next: Option<Slot>,
    chunks: usize,
    /// What new bodies may still take, at worst.
    room_bytes: i64,
    has_failed: bool,
    last_turns: [Receiver<()>; 2],
}

impl Dealer {
    fn deal(&mut self, workshop: &Workshop, crew: &RepackCrew) -> Result<Option<Plan>> {
        let has_enough = self.room_bytes <= 0 || self.chunks >= MAX_CHUNKS_PER_ROUND || self.has_failed;
        let is_over = has_enough
            || workshop.recent.lock().is_full()
            || (self.chunks > 0 && !(crew.goes_on)(self.chunks as u64));
        let Some(from) = self.next.take_if(|_| !is_over) else { return Ok(None) };
        let (mut planned, mut page_bytes) = (Vec::new(), 0);
        let mut slots = workshop.ledger.db.scan_once(Table::Slots, &keys::slot(from));
        while let Some((key, value)) = slots.row()? {
            let (slot, row) = (Slot(keys::parse_number(key)?), rows::decode::<SlotRow>(value)?);
            if !row.awaits_repack() {
                continue;
            }
            page_bytes += row.size as usize;
            let is_full = page_bytes > crew.page_bytes || planned.len() == MAX_CHUNKS_PER_PAGE;
            if !planned.is_empty() && (is_full || self.room_bytes <= 0) {
                self.next = Some(slot);
                break;
            }
            self.room_bytes -= i64::from(row.body_bytes);
            planned.push((slot, row));
        }
        self.chunks += planned.len();
        let [to_borrow, to_choose] = self.last_turns.each_mut().map(Turn::after);
        Ok((!planned.is_empty()).then_some(Plan { rows: planned, to_borrow, to_choose }))
    }
}

pub struct Repacker {
    ledger: Arc<Ledger>,
    room: Arc<Room>,
    shelves: Arc<Shelves>,
    pins: Arc<Pins>,
    closing: Closing,
    /// Only another round waits for it.
    turn: Mutex<()>,
}

impl Repacker {
    pub fn new(
        ledger: Arc<Ledger>,
        room: Arc<Room>,
        shelves: Arc<Shelves>,
        pins: Arc<Pins>,
        closing: Closing,
    ) -> Self {
        Self { ledger, room, shelves, pins, closing, turn: Mutex::new(()) }
    }

    pub fn round(&self, crew: &RepackCrew) -> Result<RepackRound> {
        let (_turn, Ledger { db, books, .. }) = (self.turn.lock(), &*self.ledger);
        db.check_writable()?;
        db.folder.upgrade()?;
        // In a pause, every row that has lowered the frontier is there for the scans to see.
        let from = (self.ledger.pause(), books.frontier.take()).1;
        let mut dealer = Mutex::new(Dealer {
            next: Some(from),
            chunks: 0,
            // Like the collector, it may take one file's worth from a full store, to give back more.
            room_bytes: (self.room.headroom_bytes() / 2).max(db.sizes.file_bytes.cast_signed()),
            has_failed: false,
            last_turns: [(); 2].map(|()| mpsc::channel().1),
        });
        let outcome = self.work(crew, &dealer);
        let Dealer { next, room_bytes, .. } = *dealer.get_mut();
        if let Some(undone) = if outcome.is_ok() { next } else { Some(from) } {
            books.frontier.lower_to(undone);
        }
        Ok(RepackRound { repacked: outcome?, is_last: next.is_none(), is_short_of_room: room_bytes <= 0 })
    }

    fn work(&self, crew: &RepackCrew, dealer: &Mutex<Dealer>) -> Result<Repacked> {
        let Self { ledger, pins, shelves, .. } = self;
        let (pin, outputs) = (pins.pin_writer(), Outputs::new(ledger, shelves));
        let workshop = Workshop { ledger, pins, pin, recent: Mutex::default(), outputs };
        let take_pages = || -> Result<Repacked> {
            let mut worker = Worker::default();
            let deal = || self.closing.check_open().and_then(|()| dealer.lock().deal(&workshop, crew));
            while let Some(plan) = deal()? {
                worker.repack(&workshop, plan, crew.recoder)?;
            }
            // Each thread closes a file, so that their syncs overlap.
            let (mut report, started) = (worker.report, Instant::now());
            workshop.outputs.close(&mut report)?;
            report.times[Stage::Write as usize] += started.elapsed();
            Ok(report)
        };
        thread::scope(|scope| {
            let start = |_| {
                let thread = thread::Builder::new().name("store-repack".into());
                thread.spawn_scoped(scope, || take_pages().inspect_err(|_| dealer.lock().has_failed = true))
            };
            let mut total = Repacked::default();
            for thread in Vec::from_iter((0..crew.threads.max(1)).map(start)) {
                total.add(&thread?.join().map_err(|_| Error::Invalid("a repack thread panicked".into()))??);
            }
            Ok(total)
        })
    }
}
