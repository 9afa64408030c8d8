//! A folder's tar file, of which any part is made when it is read.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::Context;
use rustix::fs::OFlags;
use tar::{EntryType, Header};
use walkdir::{DirEntry, WalkDir};

use super::BLOCK_BYTES;

/// What a header has room for, of a path or a link's target.
const FIELD_BYTES: usize = 100;

pub struct Tree {
    root: PathBuf,
    /// Each after the offset at which it starts.
    entries: Vec<(u64, Entry)>,
    size_bytes: u64,
    /// Sockets, pipes and devices.
    pub skipped: Vec<PathBuf>,
}

struct Entry {
    path: PathBuf,
    kind: Kind,
}

enum Kind {
    Folder,
    File(Version),
    Link(PathBuf),
}

#[derive(PartialEq)]
struct Version {
    size_bytes: u64,
    is_executable: bool,
    modified: (i64, i64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            size_bytes: file.len(),
            is_executable: file.mode() & 0o100 != 0,
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

impl Tree {
    /// Lists the folder, and reads no file yet.
    pub fn scan(root: &Path) -> anyhow::Result<Self> {
        let (mut entries, mut skipped, mut offset) = (Vec::new(), Vec::new(), 0_u64);
        for found in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            // Its text has its cause already.
            let found = found.map_err(|cause| anyhow::anyhow!("{cause}"))?;
            let Some(kind) = Kind::of(&found).with_context(|| found.path().display().to_string())? else {
                skipped.push(found.into_path());
                continue;
            };
            let entry = Entry { path: found.path().strip_prefix(root)?.to_owned(), kind };
            let size_bytes = entry.head().len() as u64 + entry.content_bytes().next_multiple_of(BLOCK_BYTES);
            entries.push((offset, entry));
            offset = offset.saturating_add(size_bytes);
        }
        Ok(Self {
            root: root.to_owned(),
            entries,
            size_bytes: offset.saturating_add(2 * BLOCK_BYTES),
            skipped,
        })
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Gives bytes of one header, one file or one run of zeros, and none past the end.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (before, after) = self.entries.split_at(self.entries.partition_point(|it| it.0 <= offset));
        if let Some((start, entry)) = before.last() {
            let (head, room_bytes) = (entry.head(), buffer.len() as u64);
            let mut read_file = |version, wanted: usize, within| {
                let read =
                    read_unchanged(&self.root.join(&entry.path), version, &mut buffer[..wanted], within);
                read.map_err(|cause| io::Error::other(format!("{}: {cause}", entry.path.display())))
            };
            match (&entry.kind, (offset - start).checked_sub(head.len() as u64)) {
                (kind, None) => {
                    if let Kind::File(version @ Version { size_bytes: 0, .. }) = kind {
                        read_file(version, 0, 0)?;
                    }
                    return (&head[(offset - start) as usize..]).read(buffer);
                }
                (Kind::File(version), Some(within)) if within < version.size_bytes => {
                    let wanted = (version.size_bytes - within).min(room_bytes) as usize;
                    return read_file(version, wanted, within).map(|()| wanted);
                }
                _ => {}
            }
        }
        let end = after.first().map_or(self.size_bytes, |next| next.0);
        io::repeat(0).take(end.saturating_sub(offset)).read(buffer)
    }
}

fn read_unchanged(path: &Path, listed: &Version, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    // It may have become a link or a pipe.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
    let read = file.read_exact_at(buffer, offset);
    if Version::of(&file.metadata()?) == *listed {
        read
    } else {
        Err(io::Error::other("it changed while the tree was being read"))
    }
}

impl Kind {
    fn of(found: &DirEntry) -> io::Result<Option<Self>> {
        Ok(match found.file_type() {
            kind if kind.is_dir() => Some(Self::Folder),
            kind if kind.is_file() => Some(Self::File(Version::of(&fs::symlink_metadata(found.path())?))),
            kind if kind.is_symlink() => Some(Self::Link(fs::read_link(found.path())?)),
            _ => None,
        })
    }
}

impl Entry {
    fn content_bytes(&self) -> u64 {
        if let Kind::File(version) = &self.kind { version.size_bytes } else { 0 }
    }

    /// All that precedes the content. The library's builder would tidy a link's target, and ids must not
    /// depend on its version.
    fn head(&self) -> Vec<u8> {
        let (kind, mode, tail, target) = match &self.kind {
            Kind::Folder => (EntryType::Directory, 0o755, "/", &[][..]),
            Kind::File(file) => {
                (EntryType::Regular, if file.is_executable { 0o755 } else { 0o644 }, "", &[][..])
            }
            Kind::Link(target) => (EntryType::Symlink, 0o777, "", target.as_os_str().as_bytes()),
        };
        let path = [self.path.as_os_str().as_bytes(), tail.as_bytes()].concat();
        let mut head = Vec::new();
        for (kind, text) in [(EntryType::GNULongLink, target), (EntryType::GNULongName, &path)] {
            if text.len() > FIELD_BYTES {
                head.extend(header(kind, 0o644, text.len() as u64 + 1, b"././@LongLink", b"").as_bytes());
                head.extend(text);
                head.resize((head.len() + 1).next_multiple_of(BLOCK_BYTES as usize), 0);
            }
        }
        head.extend(header(kind, mode, self.content_bytes(), &path, target).as_bytes());
        head
    }
}

fn header(kind: EntryType, mode: u32, size_bytes: u64, path: &[u8], target: &[u8]) -> Header {
    let mut header = Header::new_gnu();
    let fields = header.as_old_mut();
    for (field, text) in [(&mut fields.name, path), (&mut fields.linkname, target)] {
        let kept = text.len().min(FIELD_BYTES);
        field[..kept].copy_from_slice(&text[..kept]);
    }
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size_bytes);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_tree_reads_as_in_the_whole_until_a_file_changes() {
        let folder = tempfile::tempdir().unwrap();
        for size in [0, 1, 511, 512, 513, 3000] {
            fs::write(folder.path().join("n".repeat(size % 150 + 1)), vec![b'x'; size]).unwrap();
        }
        let tree = Tree::scan(folder.path()).unwrap();
        let read_in = |piece_bytes| {
            let (mut whole, mut piece) = (Vec::<u8>::new(), vec![0; piece_bytes]);
            while let length @ 1.. = tree.read_at(&mut piece, whole.len() as u64)? {
                whole.extend(&piece[..length]);
            }
            io::Result::Ok(whole)
        };
        let whole = read_in(1 << 20).unwrap();
        assert_eq!(whole.len() as u64, tree.size_bytes());
        assert!([7, 512].into_iter().all(|piece_bytes| read_in(piece_bytes).unwrap() == whole));

        fs::write(folder.path().join("nn"), "longer").unwrap();
        assert!(read_in(512).unwrap_err().to_string().starts_with("nn: it changed"));
        fs::write(folder.path().join("n"), "was empty").unwrap();
        assert!(read_in(512).unwrap_err().to_string().starts_with("n: it changed"));
    }
}
