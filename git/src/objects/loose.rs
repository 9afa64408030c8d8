//! An object in a file of its own.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use flate2::bufread::ZlibDecoder;

use super::entry::{Allowance, Entry, LARGE_BYTES};
use crate::types::{
    error::{Error, Result},
    finding::Findings,
    id::{Id, Kind},
};

const MAX_HEAD_BYTES: u64 = 32;

pub struct Loose {
    kind: Kind,
    size: u64,
    pub content: BufReader<ZlibDecoder<BufReader<File>>>,
}

/// `None` if it does not begin as an object does.
pub fn open(path: &Path) -> io::Result<Option<Loose>> {
    let (mut content, mut head) =
        (BufReader::new(ZlibDecoder::new(BufReader::new(File::open(path)?))), Vec::new());
    let parsed = (&mut content).take(MAX_HEAD_BYTES).read_until(0, &mut head).ok().and_then(|_| {
        let (kind, digits) = str::from_utf8(&head).ok()?.strip_suffix('\0')?.split_once(' ')?;
        Kind::named(kind.as_bytes()).zip(digits.parse().ok().filter(|size: &u64| size.to_string() == digits))
    });
    Ok(parsed.map(|(kind, size)| Loose { kind, size, content }))
}

pub fn scan(id: Id, path: &Path, source: u32, allowance: &Allowance, findings: &Findings) -> Result<Entry> {
    let read = |Loose { kind, size, mut content }| {
        let (mut raw, mut bytes) = (Vec::new(), (&mut content).take(size.saturating_add(1)));
        let count = if size <= LARGE_BYTES {
            io::copy(&mut bytes, &mut raw)
        } else {
            io::copy(&mut bytes, &mut io::sink())
        };
        let is_exact = count.ok()? == size && content.into_inner().into_inner().fill_buf().ok()?.is_empty();
        let raw = (size <= LARGE_BYTES).then(|| allowance.keep(raw)).flatten();
        is_exact.then(|| Entry { kind, size, raw_size: size, raw, rank: 0, ..Entry::new(id, source) })
    };
    Ok(open(path).map_err(Error::at(path))?.and_then(read).unwrap_or_else(|| {
        findings.damage(format!("object {id}"), format!("{} is not a sound loose object", path.display()));
        Entry::new(id, source)
    }))
}
