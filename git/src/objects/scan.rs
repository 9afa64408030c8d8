//! Reads a pack with all cores, and checks its checksums, its streams and its deltas' steps.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use flate2::{CrcReader, read::ZlibDecoder};
use rayon::prelude::*;

use super::entry::{Allowance, Entry, LARGE_BYTES, MAX_HELD_BYTES, Span};
use crate::{
    format::{
        delta::Delta,
        entry::{Form, MAX_HEAD_BYTES, PACK_HEAD_BYTES, read_head},
        pack_index::{self, Listing},
        zlib,
    },
    repository::read_if_present,
    types::{
        error::{Error, Result},
        finding::Findings,
        id::{HashKind, Hasher, Id},
    },
};

/// The entries that begin within so many bytes are read together.
const SLAB_BYTES: u64 = 256 << 10;
const WRONG_ENDS: &str = "its header or its checksum is wrong";

pub struct Pack<'a> {
    pub hash: HashKind,
    pub path: &'a Path,
    pub file: &'a File,
    pub source: u32,
    /// The number that its first entry gets.
    pub first: usize,
}

struct Contents {
    /// By id.
    listings: Vec<Listing>,
    /// The entries' places in `listings`, in the pack's order.
    by_offset: Vec<u32>,
    /// In that order too, and then where the last one ends.
    offsets: Vec<u64>,
}

impl Contents {
    fn base_of(&self, offset: u64, form: Form) -> Option<usize> {
        let base_offset = match form {
            Form::Behind(distance) => offset.checked_sub(distance)?,
            Form::DeltaOf(id) => {
                self.listings[self.listings.binary_search_by_key(&id, |it| it.id).ok()?].offset
            }
            Form::Whole(_) => return None,
        };
        self.offsets[..self.by_offset.len()].binary_search(&base_offset).ok()
    }
}

pub fn check_checksum(hash: HashKind, path: &Path, findings: &Findings) -> io::Result<()> {
    let (file, mut hasher, mut stated) = (File::open(path)?, Hasher::new(hash), Vec::new());
    let end = file.metadata()?.len().saturating_sub(hash.bytes() as u64);
    io::copy(&mut BufReader::with_capacity(SLAB_BYTES as usize, (&file).take(end)), &mut hasher)?;
    (&file).take(hash.bytes() as u64).read_to_end(&mut stated)?;
    if hasher.finish().is_none_or(|found| found.as_bytes() != stated) {
        findings.damage(path.display(), WRONG_ENDS);
    }
    Ok(())
}

impl Pack<'_> {
    /// Appends its entries, and for each the size that it expects of its base.
    pub fn scan(
        &self,
        allowance: &Allowance,
        findings: &Findings,
        entries: &mut Vec<Entry>,
        base_sizes: &mut Vec<u64>,
    ) -> Result<()> {
        let index = self.path.with_extension("idx");
        let (listings, checksum) =
            match pack_index::read(self.hash, &fs::read(&index).map_err(Error::at(&index))?) {
                Ok(read) => read,
                Err(cause) => {
                    findings.damage(index.display(), cause);
                    return Ok(());
                }
            };
        let end = self
            .file
            .metadata()
            .map_err(Error::at(self.path))?
            .len()
            .saturating_sub(self.hash.bytes() as u64);
        let mut by_offset = Vec::from_iter(0..listings.len() as u32);
        by_offset.par_sort_unstable_by_key(|&place| listings[place as usize].offset);
        let offsets =
            Vec::from_iter(by_offset.iter().map(|&place| listings[place as usize].offset).chain([end]));
        if offsets[0] != PACK_HEAD_BYTES || !offsets.is_sorted_by(|one, next| one < next) {
            findings.damage(self.path.display(), "it is cut short, or its index is that of another pack");
            return Ok(());
        }
        let reverse = self.path.with_extension("rev");
        if read_if_present(&reverse)?
            .is_some_and(|bytes| bytes != pack_index::write_reverse(self.hash, &by_offset, checksum))
        {
            findings.damage(reverse.display(), "it does not match its pack");
        }

        let (contents, mut slabs) = (Contents { listings, by_offset, offsets }, Vec::new());
        for run in contents.offsets[..contents.by_offset.len()]
            .chunk_by(|one, next| one / SLAB_BYTES == next / SLAB_BYTES)
        {
            let start = slabs.last().map_or(0, |last: &Range<usize>| last.end);
            slabs.push(start..start + run.len());
        }
        if !self.is_indexed(end, checksum, contents.by_offset.len()).map_err(Error::at(self.path))? {
            findings.damage(self.path.display(), WRONG_ENDS);
        }
        let scanned = slabs.into_par_iter().map(|slab| self.scan_slab(&contents, slab, allowance, findings));
        let scanned = scanned.collect::<Result<Vec<_>>>()?;
        entries.reserve(contents.by_offset.len());
        for (entry, base_size) in scanned.into_iter().flatten() {
            entries.push(entry);
            base_sizes.push(base_size);
        }
        Ok(())
    }

    fn is_indexed(&self, end: u64, checksum: Id, count: usize) -> io::Result<bool> {
        let (mut head, mut stated) = ([0; PACK_HEAD_BYTES as usize], vec![0; self.hash.bytes()]);
        self.file.read_exact_at(&mut head, 0)?;
        self.file.read_exact_at(&mut stated, end)?;
        let has_head = matches!(&head[..8], b"PACK\0\0\0\x02" | b"PACK\0\0\0\x03")
            && head[8..] == (count as u32).to_be_bytes();
        Ok(has_head && stated == checksum.as_bytes())
    }

    fn scan_slab(
        &self,
        contents: &Contents,
        slab: Range<usize>,
        allowance: &Allowance,
        findings: &Findings,
    ) -> Result<Vec<(Entry, u64)>> {
        let (start, last, end) =
            (contents.offsets[slab.start], contents.offsets[slab.end - 1], contents.offsets[slab.end]);
        let mut bytes = vec![
            0;
            (if end - last > LARGE_BYTES { last + MAX_HEAD_BYTES as u64 } else { end } - start)
                as usize
        ];
        self.file.read_exact_at(&mut bytes, start).map_err(Error::at(self.path))?;
        let scan = |place: usize| {
            let (listing, span) = (
                contents.listings[contents.by_offset[place] as usize],
                contents.offsets[place]..contents.offsets[place + 1],
            );
            let held = &bytes[(span.start - start) as usize..bytes.len().min((span.end - start) as usize)];
            match self.scan_entry(contents, listing, span, held, allowance) {
                Err(Error::Damaged(cause)) => {
                    let place = format!("at byte {} of {}", listing.offset, self.path.display());
                    findings.damage(format!("object {}", listing.id), format!("{cause}, {place}"));
                    Ok((Entry::new(listing.id, self.source), 0))
                }
                outcome => outcome,
            }
        };
        slab.map(scan).collect()
    }

    /// `held` is all of the entry, or of a large one its head.
    fn scan_entry(
        &self,
        contents: &Contents,
        listing: Listing,
        span: Range<u64>,
        held: &[u8],
        allowance: &Allowance,
    ) -> Result<(Entry, u64)> {
        let damaged = |cause: &str| Error::Damaged(cause.into());
        let (is_held, mut stream) = (held.len() as u64 == span.end - span.start, held);
        let crc = if is_held {
            libdeflater::crc32(held)
        } else {
            let mut reader = CrcReader::new(Span { file: self.file, rest: span.clone() });
            io::copy(&mut reader, &mut io::sink()).map_err(Error::at(self.path))?;
            reader.crc().sum()
        };
        if listing.crc.is_some_and(|listed| listed != crc) {
            return Err(damaged("its CRC is wrong"));
        }
        let (form, raw_size) =
            read_head(self.hash, &mut stream).ok_or_else(|| damaged("its header is malformed"))?;
        let mut entry = Entry { raw_size, size: raw_size, rank: 0, ..Entry::new(listing.id, self.source) };
        entry.span = span.start + (held.len() - stream.len()) as u64..span.end;

        let (is_small, is_delta) = (is_held && raw_size <= LARGE_BYTES, !matches!(form, Form::Whole(_)));
        let raw = if is_small {
            zlib::inflate(stream, raw_size)
        } else {
            let most = if is_delta { raw_size.min(MAX_HELD_BYTES) } else { raw_size };
            let mut inflated = ZlibDecoder::new(Span { file: self.file, rest: entry.span.clone() })
                .take(most.saturating_add(1));
            let mut raw = Vec::new();
            let count = if is_delta {
                io::copy(&mut inflated, &mut raw)
            } else {
                io::copy(&mut inflated, &mut io::sink())
            };
            count.is_ok_and(|count| count == raw_size).then_some(raw)
        };
        let (raw, mut base_size) = (raw.ok_or_else(|| damaged("its zlib stream is broken"))?, 0);
        if let Form::Whole(kind) = form {
            entry.kind = kind;
        } else {
            let base =
                contents.base_of(span.start, form).ok_or_else(|| damaged("its base is not in its pack"))?;
            let delta = Delta::parse(&raw)
                .filter(Delta::is_sound)
                .ok_or_else(|| damaged("its delta is malformed"))?;
            (entry.base, entry.size, base_size) = ((self.first + base) as u32, delta.size, delta.base_size);
        }
        entry.raw = is_small.then(|| allowance.keep(raw)).flatten();
        Ok((entry, base_size))
    }
}
