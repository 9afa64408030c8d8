//! An open object, and the reads of its bytes.

use std::{fmt, ops::Range, sync::Arc};

use quern_proto::{
    BucketName, Codec, ObjectId, PackedChunk,
    cut::MAX_CHUNK_BYTES,
    patch::{write_chunk, write_literal},
    wire::{BaseChunk, ListedChunk, ManifestChunk},
};

use super::{lists, packed, recency::Uses, slots::SlotRuns};
use crate::{
    bodies::BodyReader,
    db::{
        Db, Table,
        manifest::{Entries, LastPage, visit_slots},
        rows::{ChunkRef, ObjectRow, Slot, SlotRow},
    },
    ledger::{
        Ledger, Mark,
        verdicts::{self, Verdict},
    },
    pins::{Pins, ReaderPin},
    types::{Error, Hold, HoldKey, Result, sync::Closing},
};

/// Opens objects.
pub struct Readers {
    pub ledger: Arc<Ledger>,
    pub uses: Arc<Uses>,
    pins: Arc<Pins>,
    closing: Closing,
}

impl Readers {
    pub fn new(ledger: Arc<Ledger>, pins: Arc<Pins>, closing: Closing) -> Arc<Self> {
        Arc::new(Self { ledger, uses: Arc::default(), pins, closing })
    }

    pub fn open(self: &Arc<Self>, id: ObjectId) -> Result<Option<Reader>> {
        let _gate = self.pins.enter();
        let object = self.ledger.db.get(Table::Objects, id.as_bytes())?;
        let pin = object.map(|object| self.pins.pin_reader(id, object));
        Ok(pin
            .map(|pin| Reader(Arc::new(Open { pin, readers: self.clone(), last_page: LastPage::default() }))))
    }

    pub fn open_member(self: &Arc<Self>, bucket: &BucketName, id: ObjectId) -> Result<Option<Reader>> {
        if lists::find_object(&self.ledger.db, bucket, id)?.is_none() {
            return Ok(None);
        }
        self.uses.note(&self.ledger.books, bucket, id);
        self.open(id)
    }

    pub fn open_hold(self: &Arc<Self>, bucket: &BucketName, key: &HoldKey) -> Result<Option<(Hold, Reader)>> {
        let attempt = || -> Result<_> {
            let Some(hold) = lists::find_hold(&self.ledger.db, bucket, key)? else { return Ok(None) };
            self.uses.note(&self.ledger.books, bucket, hold.object);
            Ok(Some((self.open(hold.object)?, hold)))
        };
        let mut found = attempt()?;
        if let Some((None, _)) = found {
            // The hold changed between the two reads, which cannot happen again during a pause.
            let _pause = self.ledger.pause();
            found = attempt()?;
        }
        let Some((reader, hold)) = found else { return Ok(None) };
        let reader = reader.ok_or_else(|| Error::Damaged(format!("object {} is missing", hold.object)))?;
        Ok(Some((hold, reader)))
    }
}

/// An object, pinned: it stays readable while a clone lives, even if it is deleted and collected.
#[derive(Clone)]
pub struct Reader(Arc<Open>);

struct Open {
    pin: ReaderPin,
    readers: Arc<Readers>,
    last_page: LastPage,
}

impl Reader {
    pub fn id(&self) -> ObjectId {
        self.0.pin.object.0
    }

    pub fn size(&self) -> u64 {
        self.object().size
    }

    /// Fills all of `buffer` with the bytes from `offset`, each chunk checked against its id. Any number
    /// of threads may call it at once.
    pub fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        self.visit(offset, buffer.len(), |bodies, entry, row, part| {
            let target = buffer.split_off_mut(..part.len()).unwrap_or_default();
            self.read_part(bodies, entry, row, part, target)
        })
    }

    /// Appends so many bytes from `offset` to a [patch](quern_proto::patch), whose reader must check them.
    ///
    /// Whole chunks go as they are stored. Deltas do only `with_deltas`, since they tell of their bases, which
    /// may be another bucket's.
    pub fn read_as_patch(
        &self,
        offset: u64,
        length: usize,
        with_deltas: bool,
        patch: &mut Vec<u8>,
    ) -> Result<()> {
        self.visit(offset, length, |bodies, entry, row, part| {
            let write = |body: &[u8]| write_chunk(row.id, row.size, row.codec, body, patch);
            let is_whole =
                part.len() == entry.size as usize && (with_deltas || Codec::STANDARD.contains(&row.codec));
            if !is_whole || bodies.read(&row, write).is_err() {
                let mut bytes = vec![0; part.len()];
                self.read_part(bodies, entry, row, part, &mut bytes)?;
                write_literal(&bytes, patch);
            }
            Ok(())
        })
    }

    /// Calls `each` with every chunk of a range, and the part of it that lies within.
    fn visit(
        &self,
        offset: u64,
        length: usize,
        mut each: impl FnMut(&mut BodyReader<'_>, ChunkRef, SlotRow, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let outside = || Error::Invalid(format!("the range is outside the object's {} bytes", self.size()));
        let end = offset.checked_add(length as u64).filter(|&end| end <= self.size()).ok_or_else(outside)?;
        let (mut entries, mut bodies, mut next) = (self.entries(offset), BodyReader::new(self.db()), offset);
        while next < end {
            let (start, entry) = self.next_entry(&mut entries)?.ok_or_else(outside)?;
            let part = (next - start) as usize..(end - start).min(entry.size.into()) as usize;
            next += part.len() as u64;
            each(&mut bodies, entry, self.row_of(entry)?, part)?;
        }
        Ok(())
    }

    fn read_part(
        &self,
        bodies: &mut BodyReader<'_>,
        entry: ChunkRef,
        row: SlotRow,
        part: Range<usize>,
        target: &mut [u8],
    ) -> Result<()> {
        if part.len() == entry.size as usize {
            return self.read_chunk(bodies, entry, row, target);
        }
        let mut chunk = vec![0; entry.size as usize];
        self.read_chunk(bodies, entry, row, &mut chunk).map(|()| target.copy_from_slice(&chunk[part]))
    }

    /// Where a read of at most `max_bytes` from `offset` should end, so that no chunk is decoded twice:
    /// the last chunk boundary within reach, if there is one.
    pub fn span_end(&self, offset: u64, max_bytes: usize) -> Result<u64> {
        let reach = offset.saturating_add(max_bytes as u64);
        if reach >= self.size() {
            return Ok(self.size());
        }
        let boundary = self.next_entry(&mut self.entries(reach))?.map(|(start, _)| start);
        Ok(boundary.filter(|&boundary| boundary > offset).unwrap_or(reach))
    }

    /// Up to `limit` chunks, from the one that contains `offset`.
    pub fn manifest(&self, offset: u64, limit: usize) -> Result<Vec<ManifestChunk>> {
        Ok(self.list_chunks(offset, limit, false)?.into_iter().map(|listed| listed.chunk).collect())
    }

    /// The same, and `with_bases` it names those of each delta.
    #[doc(hidden)]
    pub fn list_chunks(&self, offset: u64, limit: usize, with_bases: bool) -> Result<Vec<ListedChunk>> {
        let (mut entries, mut chunks) = (self.entries(offset), Vec::new());
        let base =
            |&slot: &Slot| self.db().slot(slot).ok()?.map(|row| BaseChunk { id: row.id, size: row.size });
        while chunks.len() < limit
            && let Some((offset, entry)) = self.next_entry(&mut entries)?
        {
            let row = self.row_of(entry)?;
            let is_told = with_bases && !Codec::STANDARD.contains(&row.codec);
            let bases = is_told.then(|| row.bases.iter().map(base).collect()).flatten();
            chunks.push(ListedChunk { chunk: ManifestChunk { id: row.id, offset, size: entry.size }, bases });
        }
        Ok(chunks)
    }

    /// As [`Reader::read_at`], but bodies are left for the caller to decode, and **nothing is checked**.
    /// `None` unless the range is whole chunks that could be read: `read_at` then gives the bytes or the cause.
    pub fn read_packed(&self, offset: u64, buffer: &mut [u8]) -> Option<Vec<PackedChunk>> {
        packed::read(self.db(), self.entries(offset), |entry| self.row_of(entry).ok(), offset, buffer)
    }

    /// Whether a read or a scrub has found damage in it. Damage elsewhere costs it one look at its manifest.
    pub fn is_known_damaged(&self) -> bool {
        let is_suspect = self.ledger().books.is_marked(Mark::Object(self.id())) || self.may_use_marked_slot();
        is_suspect && matches!(self.check_manifest(), Err(Error::Damaged(_)))
    }

    fn may_use_marked_slot(&self) -> bool {
        let damage = &self.ledger().books.damage;
        let Some(marked) = Some(damage.read()).filter(|it| !it.spares(self.id())).map(|it| it.slots.clone())
        else {
            return false;
        };
        let mut uses_one = false;
        let visited =
            visit_slots(self.db(), &self.object().manifest, |slot| uses_one |= marked.contains(slot.0));
        let is_spared = visited.is_ok() && !uses_one;
        if is_spared {
            damage.write().note_spared(self.id(), &marked);
        }
        !is_spared
    }

    /// Checks that the manifest is whole, and leads only to the right chunks and to none marked damaged.
    /// The object's own mark is brought into line.
    pub(crate) fn check_manifest(&self) -> Result<()> {
        let checked = self.check_entries();
        if matches!(checked, Ok(()) | Err(Error::Damaged(_))) {
            verdicts::try_to_mark(self.ledger(), &[Mark::Object(self.id())], checked.is_err());
        }
        checked
    }

    fn check_entries(&self) -> Result<()> {
        let (mut entries, mut runs) = (self.entries(0), SlotRuns::new(self.db()));
        while let Some((offset, entry)) = self.next_entry(&mut entries)? {
            self.0.readers.closing.check_open()?;
            // Only the lookup may call it damage, since the scan does not see what was healed meanwhile.
            let scanned = runs.row(entry.slot).ok().flatten().filter(|row| is_row_of(entry, row));
            let id = scanned.map_or_else(|| self.row_of(entry), Ok)?.id;
            if self.ledger().books.is_marked(Mark::Slot(entry.slot)) {
                return Err(Error::Damaged(format!("chunk {id} at offset {offset} is damaged")));
            }
        }
        Ok(())
    }

    fn ledger(&self) -> &Ledger {
        &self.0.readers.ledger
    }

    fn db(&self) -> &Db {
        &self.ledger().db
    }

    fn object(&self) -> &ObjectRow {
        &self.0.pin.object.1
    }

    fn entries(&self, offset: u64) -> Entries<'_> {
        Entries::new(self.db(), self.object(), &self.0.last_page, offset)
    }

    fn next_entry(&self, entries: &mut Entries<'_>) -> Result<Option<(u64, ChunkRef)>> {
        entries.entry().inspect_err(|error| {
            verdicts::mark_after_failed_read(self.ledger(), &[Mark::Object(self.id())], error)
        })
    }

    fn row_of(&self, entry: ChunkRef) -> Result<SlotRow> {
        let is_right = |row: &SlotRow| is_row_of(entry, row);
        let wrong =
            || Error::Damaged(format!("slot {} is not the chunk that the manifest names", entry.slot));
        // Either row may be the wrong one, so the next upload rewrites both.
        let suspects = [Mark::Object(self.id()), Mark::Slot(entry.slot)];
        let row = self.db().slot(entry.slot).and_then(|row| row.filter(is_right).ok_or_else(wrong));
        row.inspect_err(|error| verdicts::mark_after_failed_read(self.ledger(), &suspects, error))
    }

    fn read_chunk(
        &self,
        bodies: &mut BodyReader<'_>,
        entry: ChunkRef,
        mut row: SlotRow,
        chunk: &mut [u8],
    ) -> Result<()> {
        let outcome = bodies.decode(entry.slot, &mut row, chunk);
        if let Err(error @ Error::Damaged(_)) = &outcome {
            tracing::error!(object = %self.id(), %error, "a read failed; uploading the same bytes again heals it");
            let verdict = Verdict { slot: entry.slot, position: row.position, is_damaged: true };
            if let Err(cause) = verdicts::record(self.ledger(), [verdict]) {
                tracing::warn!(%cause, "the damage could not be recorded");
            }
            verdicts::try_to_mark(self.ledger(), &[Mark::Object(self.id())], true);
        }
        outcome
    }
}

fn is_row_of(entry: ChunkRef, row: &SlotRow) -> bool {
    entry.matches(row) && row.size as usize <= MAX_CHUNK_BYTES
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.id()).finish()
    }
}
