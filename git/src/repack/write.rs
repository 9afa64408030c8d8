//! Writes the new pack. What was whole and stays whole keeps its stream, as in Git.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    ops::Range,
    path::Path,
};

use flate2::{Compression, read::ZlibEncoder};
use libdeflater::Crc;
use quern_gpu::git::{Made, Pair, Purpose};
use rayon::prelude::*;

use super::{
    lineup::Lineup,
    search::{Choice, Held},
};
use crate::{
    crew::{Crew, OnDesk, Task},
    format::{
        entry::{Form, head},
        pack_index::Listing,
        zlib,
    },
    objects::{Cache, NONE, Objects},
    types::{
        error::{Error, Result},
        id::{Hasher, Id},
    },
};

const BUFFER_BYTES: usize = 1 << 20;

pub struct Written {
    /// For each slot.
    pub listings: Vec<Listing>,
    pub checksum: Id,
}

struct Streams<'a> {
    objects: &'a Objects,
    lineup: &'a Lineup,
    choices: &'a [Option<Choice>],
}

impl Streams<'_> {
    fn entry(&self, slot: u32) -> u32 {
        self.lineup.slots[slot as usize].entry
    }

    /// `None` if its old stream will do. Without a base, it is the object itself.
    fn pair(&self, slot: usize) -> Option<Pair> {
        let (target, entry) = (slot as u32, self.entry(slot as u32));
        match self.choices[slot] {
            Some(Choice { base, delta_bytes }) => Some(Pair { target, base, bytes: delta_bytes }),
            None if self.objects[entry].base == NONE && self.objects.packed(entry).is_some() => None,
            None => Some(Pair { target, base: NONE, bytes: self.objects[entry].size as u32 }),
        }
    }
}

impl Task for Streams<'_> {
    /// One for each slot that has a pair.
    type Output = (Range<usize>, Vec<Made>);

    const PURPOSE: Purpose = Purpose::Deltas;

    fn items(&self) -> usize {
        self.lineup.searched
    }

    fn needs(&self, slot: usize) -> impl Iterator<Item = u32> {
        let slots = self.pair(slot).into_iter().flat_map(|pair| [pair.target, pair.base]);
        slots.filter(|&slot| slot != NONE).map(|slot| self.entry(slot))
    }

    fn on_desk(
        &self,
        slots: Range<usize>,
        mut desk: OnDesk,
    ) -> std::result::Result<Self::Output, quern_gpu::Error> {
        let pairs = Vec::from_iter(slots.clone().filter_map(|slot| self.pair(slot)));
        Ok((slots, desk.built.streams(&pairs, &|slot| desk.places[self.entry(slot) as usize])?))
    }

    fn on_cpu(&self, slots: Range<usize>, needed: &[u32]) -> Result<Self::Output> {
        let held = Held::new(self.objects, needed)?;
        let stream = |Pair { target, base, .. }| {
            let target = held.bytes(self.entry(target));
            Made::Deflated(if base == NONE {
                zlib::deflate(target)
            } else {
                zlib::deflate(&held.base(self.entry(base)).delta(target))
            })
        };
        Ok((
            slots.clone(),
            slots.into_par_iter().with_max_len(256).filter_map(|slot| self.pair(slot)).map(stream).collect(),
        ))
    }
}

struct PackFile {
    file: BufWriter<File>,
    hasher: Hasher,
    crc: Crc,
    size: u64,
    listings: Vec<Listing>,
}

impl Write for PackFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.crc.update(bytes);
        self.size += bytes.len() as u64;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl PackFile {
    /// `base` is a slot that has been written.
    fn add(
        &mut self,
        objects: &Objects,
        entry: u32,
        base: u32,
        raw_size: u64,
        mut stream: impl Read,
    ) -> io::Result<()> {
        let offset = self.size;
        let form = self
            .listings
            .get(base as usize)
            .map_or(Form::Whole(objects[entry].kind), |base| Form::Behind(offset - base.offset));
        self.crc = Crc::new();
        self.write_all(&head(form, raw_size))?;
        io::copy(&mut stream, self)?;
        self.listings.push(Listing { id: objects[entry].id, offset, crc: Some(self.crc.sum()) });
        Ok(())
    }

    /// As it is stored, unless it is a delta whose base is not before it.
    fn copy(&mut self, objects: &Objects, lineup: &Lineup, entry: u32, path: &Path) -> Result<()> {
        let it = &objects[entry];
        let base = lineup.slot_of.get(it.base as usize).copied().unwrap_or(NONE);
        let added = match objects.packed(entry) {
            Some(stream) if it.base == NONE || (base as usize) < self.listings.len() => {
                self.add(objects, entry, base, it.raw_size, stream)
            }
            Some(_) => self.add(
                objects,
                entry,
                NONE,
                it.size,
                &zlib::deflate(&Cache::new(objects, 0).get(entry)?)[..],
            ),
            None => self.add(
                objects,
                entry,
                NONE,
                it.size,
                ZlibEncoder::new(objects.stream(entry)?, Compression::default()),
            ),
        };
        added.map_err(Error::at(path))
    }
}

pub fn pack(
    objects: &Objects,
    lineup: &Lineup,
    choices: &[Option<Choice>],
    path: &Path,
    crew: &Crew,
) -> Result<Written> {
    let file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path).map_err(Error::at(path))?);
    let mut pack =
        PackFile { file, hasher: Hasher::new(objects.hash), crc: Crc::new(), size: 0, listings: Vec::new() };
    pack.write_all(&[b"PACK\0\0\0\x02", &(lineup.slots.len() as u32).to_be_bytes()[..]].concat())
        .map_err(Error::at(path))?;
    let task = Streams { objects, lineup, choices };
    crew.run(objects, &task, |(slots, made)| {
        let deflated = |made| match made {
            Made::Deflated(stream) => stream,
            Made::Plain(bytes) => zlib::deflate(&bytes),
        };
        let mut streams = made.into_par_iter().map(deflated).collect::<Vec<_>>().into_iter();
        for slot in slots {
            let entry = task.entry(slot as u32);
            match task.pair(slot).and_then(|pair| Some((pair, streams.next()?))) {
                Some((pair, stream)) => pack
                    .add(objects, entry, pair.base, pair.bytes.into(), &stream[..])
                    .map_err(Error::at(path))?,
                None => pack.copy(objects, lineup, entry, path)?,
            }
        }
        Ok(())
    })?;
    for slot in &lineup.slots[lineup.searched..] {
        crew.go_on().and_then(|()| pack.copy(objects, lineup, slot.entry, path))?;
    }
    let PackFile { mut file, hasher, listings, .. } = pack;
    let checksum = hasher
        .finish()
        .ok_or_else(|| Error::Damaged("the new pack's checksum is that of a SHA-1 collision".into()))?;
    file.write_all(checksum.as_bytes()).and_then(|()| file.flush()).map_err(Error::at(path))?;
    Ok(Written { listings, checksum })
}
