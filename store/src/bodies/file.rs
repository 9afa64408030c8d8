//! A body file from its first byte until it is ingested.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
};

use crate::{
    db::{
        Db, SstWriter, SyncedFile,
        rows::{FileNumber, Location, Position},
    },
    space::{Charge, Usage},
    types::{Error, Result},
};

/// About what a body takes in a file, with the rest of its block and its row in the index.
pub fn footprint(body_bytes: usize) -> u64 {
    body_bytes as u64 + 44
}

#[derive(Clone, Copy)]
pub struct FileSize {
    pub bytes: u64,
    /// `None` for an inbox that could not be moved whole, and that must be emptied body by body.
    pub bodies: Option<u64>,
}

/// A file that is not on a shelf yet.
pub struct BodyWriter {
    pub number: FileNumber,
    pub(super) path: PathBuf,
    stage: Stage,
    charge: Charge,
    /// No row points into such a file before it is shelved, so it is deleted if it is dropped first.
    is_draft: bool,
    was_distrusted: bool,
}

enum Stage {
    Open(SstWriter),
    /// What it holds must be read from the disk.
    Unknown,
    /// It must not change any more, since RocksDB may have taken it even where it reported an error.
    Finished(FileSize),
}

impl Drop for BodyWriter {
    fn drop(&mut self) {
        if self.is_draft {
            // What cannot be deleted now goes at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl BodyWriter {
    pub(super) fn draft(usage: &Arc<Usage>, number: FileNumber) -> Result<Self> {
        let path = usage.db.folder.staging().join(format!("{}.sst", number.0));
        let stage = Stage::Open(SstWriter::create(&path, number)?);
        Ok(Self {
            number,
            path,
            stage,
            charge: Charge::new(usage.clone()),
            is_draft: true,
            was_distrusted: false,
        })
    }

    /// Returns it with the way to sync it.
    pub(super) fn tray(usage: &Arc<Usage>, number: FileNumber) -> Result<(Self, Arc<SyncedFile>)> {
        let mut tray = Self::left_tray(usage, number);
        let writer = SstWriter::create(&tray.path, number)?;
        usage.db.folder.sync_db().map_err(|cause| usage.db.failed(cause))?;
        let synced = writer.synced.clone();
        tray.stage = Stage::Open(writer);
        Ok((tray, synced))
    }

    /// One that an earlier process has left.
    pub(super) fn left_tray(usage: &Arc<Usage>, number: FileNumber) -> Self {
        let (path, mut charge) = (usage.db.folder.tray(number), Charge::new(usage.clone()));
        charge.grow(fs::metadata(&path).map_or(0, |file| file.len()));
        Self { number, path, stage: Stage::Unknown, charge, is_draft: false, was_distrusted: false }
    }

    pub fn bodies(&self) -> u64 {
        if let Stage::Open(writer) = &self.stage { writer.bodies() } else { 0 }
    }

    /// With what finishing it will add.
    pub fn bytes(&self) -> u64 {
        self.charge.bytes()
    }

    pub fn append(&mut self, body: &[u8]) -> Result<Location> {
        self.append_all(&[body]).map(|locations| locations[0])
    }

    pub fn append_all(&mut self, bodies: &[&[u8]]) -> Result<Vec<Location>> {
        let positions = (self.bodies()..).map(|ordinal| self.number.position(ordinal));
        self.put(&Vec::from_iter(positions.zip(bodies.iter().copied())))
    }

    /// Positions must rise.
    pub(super) fn put(&mut self, bodies: &[(Position, &[u8])]) -> Result<Vec<Location>> {
        let Stage::Open(writer) = &mut self.stage else { return Err(Error::Closed) };
        self.charge.grow(bodies.iter().map(|(_, body)| footprint(body.len())).sum());
        writer.append(bodies)
    }

    /// For reading it, while it is open.
    pub(super) fn handle(&self) -> Option<Arc<File>> {
        if let Stage::Open(writer) = &self.stage { Some(writer.synced.file.clone()) } else { None }
    }

    /// Ends the file and syncs it. A tray may try again after an error.
    pub(super) fn finish(&mut self, db: &Db) -> Result<FileSize> {
        let writer = match std::mem::replace(&mut self.stage, Stage::Unknown) {
            Stage::Open(writer) => writer,
            Stage::Unknown => SstWriter::resume(&self.path, self.number)?,
            Stage::Finished(size) => {
                self.stage = Stage::Finished(size);
                return Ok(size);
            }
        };
        let (bytes, bodies) = writer.finish().map_err(|cause| db.failed(cause))?;
        let size = FileSize { bytes, bodies: Some(bodies) };
        self.stage = Stage::Finished(size);
        Ok(size)
    }

    /// RocksDB could not read it, so its index must be made anew from what is on the disk. If that does not help,
    /// the damage is in a neighbour.
    pub(super) fn distrust(&mut self) {
        if !std::mem::replace(&mut self.was_distrusted, true) {
            self.stage = Stage::Unknown;
        }
    }
}
