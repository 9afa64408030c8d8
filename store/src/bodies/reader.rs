//! Reads bodies wherever they lie, while the collector may be moving them.

use std::{collections::VecDeque, fs::File, sync::Arc};

use quern_proto::{ChunkId, cut::MAX_CHUNK_BYTES, lens::MAX_BASES};

use crate::{
    db::{
        Db, Family, read_body, read_unchecked,
        rows::{FileNumber, Slot, SlotRow},
    },
    types::{Error, Result},
};

/// Room for an encoder that made a chunk larger.
pub const MAX_BODY_BYTES: usize = 2 * MAX_CHUNK_BYTES;

pub struct BodyReader<'a> {
    db: &'a Db,
    /// The file that was read last, in which the next body mostly lies too.
    file: Option<(FileNumber, Arc<File>)>,
    buffer: Vec<u8>,
    /// Neighbours share their bases.
    last_bases: VecDeque<(Slot, Vec<u8>)>,
}

impl<'a> BodyReader<'a> {
    pub fn new(db: &'a Db) -> Self {
        Self { db, file: None, buffer: Vec::new(), last_bases: VecDeque::new() }
    }

    /// Lends the body that `row` points to, as it is stored.
    pub fn read<T>(&mut self, row: &SlotRow, consume: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (mut buffer, body_bytes) = (std::mem::take(&mut self.buffer), row.body_bytes as usize);
        buffer.resize(buffer.len().max(body_bytes.min(MAX_BODY_BYTES)), 0);
        let body = buffer.get_mut(..body_bytes).ok_or_else(|| missing(row))?;
        let consumed = self.read_into(row, body).map(|()| consume(body));
        self.buffer = buffer;
        consumed
    }

    pub fn read_owned(&mut self, row: &SlotRow) -> Result<Vec<u8>> {
        let body_bytes = Some(row.body_bytes as usize).filter(|&bytes| bytes <= MAX_BODY_BYTES);
        let mut body = vec![0; body_bytes.ok_or_else(|| missing(row))?];
        self.read_into(row, &mut body).map(|()| body)
    }

    fn read_into(&mut self, row: &SlotRow, body: &mut [u8]) -> Result<()> {
        let read = match row.offset {
            Some(offset) => {
                self.open(row.position.file()).and_then(|it| read_body(it, row.position, offset, body))
            }
            None => self.look_up(row, body),
        };
        read.map_err(Error::or_damage)
    }

    /// Into memory of the body's size. The caller must check what it decodes to.
    pub fn read_unchecked(&mut self, row: &SlotRow, body: &mut [u8]) -> Result<()> {
        match row.offset {
            Some(offset) => read_unchecked(self.open(row.position.file())?, row.position, offset, body),
            None => self.look_up(row, body),
        }
    }

    fn open(&mut self, number: FileNumber) -> Result<&File> {
        let file = match self.file.take() {
            Some(last) if last.0 == number => last,
            _ => (number, self.db.open_body_file(number)?),
        };
        Ok(&self.file.insert(file).1)
    }

    /// For a body that came through an inbox, or from format 1.
    fn look_up(&self, row: &SlotRow, body: &mut [u8]) -> Result<()> {
        let (file, key) = (row.position.file(), row.position.key());
        let mut copy = |found: &[u8]| (found.len() == body.len()).then(|| body.copy_from_slice(found));
        // An inbox is dropped only once its file is on the shelf, so one of the two has the body.
        let copied = match self.db.lend(Family::Inbox(file), &key, &mut copy)? {
            None => self.db.lend(Family::Shelf(file.shelf()), &key, copy)?,
            found => found,
        };
        copied.flatten().ok_or_else(|| missing(row))
    }

    /// Lends the body and, for a delta, its bases' bytes, which the delta's own id vouches for.
    /// `row` is brought up to date if the body has moved, so after [`Error::Damaged`] it says
    /// where the damage is.
    pub fn fetch(
        &mut self,
        slot: Slot,
        row: &mut SlotRow,
        mut consume: impl FnMut(&SlotRow, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let outcome =
                self.bases_of(row).and_then(|base| self.read(row, |body| consume(row, body, &base))?);
            let Err(Error::Damaged(_)) = outcome else { return outcome };
            self.last_bases.clear();
            match self.db.slot(slot)? {
                Some(present) if present != *row => *row = present,
                _ => return outcome,
            }
        }
    }

    /// Fills `chunk` with the chunk's verified bytes.
    pub fn decode(&mut self, slot: Slot, row: &mut SlotRow, chunk: &mut [u8]) -> Result<()> {
        self.fetch(slot, row, |row, body, base| decode(row, body, base, chunk))
    }

    fn bases_of(&mut self, delta: &SlotRow) -> Result<Vec<u8>> {
        let mut joined = Vec::with_capacity(delta.bases.len() * MAX_CHUNK_BYTES);
        for &slot in delta.bases.iter() {
            let found = self.last_bases.iter().position(|(kept, _)| *kept == slot);
            let base = match found.and_then(|index| self.last_bases.remove(index)) {
                Some((_, base)) => base,
                None => self.base(delta, slot)?,
            };
            joined.extend_from_slice(&base);
            self.last_bases.truncate(MAX_BASES);
            self.last_bases.push_front((slot, base));
        }
        Ok(joined)
    }

    fn base(&mut self, delta: &SlotRow, slot: Slot) -> Result<Vec<u8>> {
        let is_sound = |row: &SlotRow| row.is_whole() && row.size as usize <= MAX_CHUNK_BYTES;
        let missing = || Error::Damaged(format!("a base of chunk {} is missing or damaged", delta.id));
        let mut row = self.db.slot(slot)?.filter(is_sound).ok_or_else(missing)?;
        let mut base = vec![0; row.size as usize];
        self.fetch(slot, &mut row, |row, body, _| {
            row.codec.decode(body, &[], &mut base).map_err(|_| missing())
        })?;
        Ok(base)
    }
}

fn missing(row: &SlotRow) -> Error {
    Error::Damaged(format!("the body of chunk {} is missing", row.id))
}

fn decode(row: &SlotRow, body: &[u8], base: &[u8], chunk: &mut [u8]) -> Result<()> {
    if row.codec.decode(body, base, chunk).is_err() || ChunkId::of(chunk) != row.id {
        return Err(Error::Damaged(format!("chunk {} does not match its id", row.id)));
    }
    Ok(())
}
