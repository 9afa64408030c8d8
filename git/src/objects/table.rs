//! Every object of a repository: where it lies, what it is a delta of, and its bytes.

use std::{borrow::Cow, fs::File, io::Read, os::unix::fs::FileExt, path::PathBuf};

use flate2::read::ZlibDecoder;
use rayon::prelude::*;

use super::{
    entry::{Allowance, Entry, LARGE_BYTES, NONE, Span},
    families, loose, scan,
};
use crate::{
    format::zlib,
    repository::Files,
    types::{
        error::{Error, Result},
        finding::Findings,
        id::{HashKind, Id},
    },
};

pub struct Source {
    pub path: PathBuf,
    /// `None` for a loose object.
    pub pack: Option<File>,
}

pub struct Objects {
    pub hash: HashKind,
    pub sources: Vec<Source>,
    pub entries: Vec<Entry>,
    /// Those that can be read. Each is followed by all that depend on it, and its heaviest delta comes last.
    pub order: Vec<u32>,
    /// With their ids' first bytes. The sound copies of an id come first.
    by_id: Vec<(u64, u32)>,
    /// Where in `by_id` each value of the first two bytes begins, and then its end.
    fan_out: Vec<u32>,
}

fn first_bytes(prefix: u64) -> usize {
    (prefix >> 48) as usize
}

impl Objects {
    /// Checks all but the ids. Up to `keep_bytes` of the inflated entries stay in memory.
    pub fn read(hash: HashKind, files: Files, keep_bytes: u64, findings: &Findings) -> Result<Self> {
        // Only one core can hash a pack, so that begins first.
        let check = |path: &PathBuf| scan::check_checksum(hash, path, findings).map_err(Error::at(path));
        let (checked, objects) = rayon::join(
            || files.packs.par_iter().try_for_each(check),
            || Self::list(hash, &files, keep_bytes, findings),
        );
        checked.and(objects)
    }

    fn list(hash: HashKind, files: &Files, keep_bytes: u64, findings: &Findings) -> Result<Self> {
        let (allowance, mut sources, mut entries, mut base_sizes) =
            (Allowance(keep_bytes.into()), Vec::new(), Vec::new(), Vec::new());
        for path in &files.packs {
            let file = File::open(path).map_err(Error::at(path))?;
            let pack =
                scan::Pack { hash, path, file: &file, source: sources.len() as u32, first: entries.len() };
            pack.scan(&allowance, findings, &mut entries, &mut base_sizes)?;
            sources.push(Source { path: path.clone(), pack: Some(file) });
        }
        let read_loose = |(index, (id, path)): (usize, &(Id, PathBuf))| {
            loose::scan(*id, path, (sources.len() + index) as u32, &allowance, findings)
        };
        entries.extend(files.loose.par_iter().enumerate().map(read_loose).collect::<Result<Vec<_>>>()?);
        sources.extend(files.loose.iter().map(|(_, path)| Source { path: path.clone(), pack: None }));
        if entries.len() >= NONE as usize {
            return Err(Error::Refused("it has more than 4 billion objects".into()));
        }
        let order = families::arrange(&mut entries, &base_sizes, findings)?;
        let mut by_id = Vec::from_iter(entries.iter().map(|entry| entry.id.prefix()).zip(0..));
        let key = |index: u32| (entries[index as usize].id, entries[index as usize].rank == NONE, index);
        by_id.par_sort_unstable_by(|one, other| {
            one.0.cmp(&other.0).then_with(|| key(one.1).cmp(&key(other.1)))
        });
        let mut fan_out = Vec::new();
        for (place, &(prefix, _)) in (0..).zip(&by_id) {
            fan_out.resize(first_bytes(prefix) + 1, place);
        }
        fan_out.resize(first_bytes(u64::MAX) + 2, by_id.len() as u32);
        Ok(Self { hash, sources, entries, order, by_id, fan_out })
    }

    /// Its first copy that can be read.
    pub fn find(&self, id: Id) -> Option<u32> {
        let prefix = id.prefix();
        let [start, end] = [0, 1].map(|next| self.fan_out[first_bytes(prefix) + next] as usize);
        let near = &self.by_id[start..end];
        let first = near
            .partition_point(|&(other, index)| other < prefix || (other == prefix && self[index].id < id));
        near.get(first)
            .map(|&(_, index)| index)
            .filter(|&index| self[index].id == id && self[index].rank != NONE)
    }

    /// How findings name it.
    pub fn label(&self, index: u32) -> String {
        format!("{} {}", self[index].kind.name(), self[index].id)
    }

    pub(super) fn changed(&self, index: u32) -> Error {
        Error::Damaged(format!("{} has changed while it was being read", self.label(index)))
    }

    pub fn source_of(&self, index: u32) -> &Source {
        &self.sources[self[index].source as usize]
    }

    /// Its zlib stream, if it is in a pack.
    pub fn packed(&self, index: u32) -> Option<impl Read> {
        Some(Span { file: self.source_of(index).pack.as_ref()?, rest: self[index].span.clone() })
    }

    /// The object or its delta, without holding it.
    pub fn stream(&self, index: u32) -> Result<Box<dyn Read + '_>> {
        let path = &self.source_of(index).path;
        Ok(match self.packed(index) {
            Some(stream) => Box::new(ZlibDecoder::new(stream)),
            None => Box::new(
                loose::open(path).map_err(Error::at(path))?.ok_or_else(|| self.changed(index))?.content,
            ),
        })
    }

    /// The object or its delta.
    pub fn raw(&self, index: u32) -> Result<Cow<'_, [u8]>> {
        let (entry, Source { path, pack }) = (&self[index], self.source_of(index));
        if let Some(raw) = &entry.raw {
            return Ok(Cow::Borrowed(raw));
        }
        let mut bytes = Vec::new();
        if let Some(file) = pack.as_ref().filter(|_| entry.span.end - entry.span.start <= LARGE_BYTES) {
            bytes.resize((entry.span.end - entry.span.start) as usize, 0);
            file.read_exact_at(&mut bytes, entry.span.start).map_err(Error::at(path))?;
            return zlib::inflate(&bytes, entry.raw_size).map(Cow::Owned).ok_or_else(|| self.changed(index));
        }
        self.stream(index)?.take(entry.raw_size).read_to_end(&mut bytes).map_err(Error::at(path))?;
        if bytes.len() as u64 == entry.raw_size { Ok(Cow::Owned(bytes)) } else { Err(self.changed(index)) }
    }
}

impl std::ops::Index<u32> for Objects {
    type Output = Entry;

    fn index(&self, index: u32) -> &Entry {
        &self.entries[index as usize]
    }
}
