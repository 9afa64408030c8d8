//! A tree's entries.

use std::cmp::Ordering;

use super::differ::common_length;
use crate::types::id::{HashKind, Kind};

#[derive(Clone, Copy, PartialEq)]
pub struct TreeEntry<'a> {
    pub mode_text: &'a [u8],
    pub mode: u16,
    pub name: &'a [u8],
    pub id: &'a [u8],
}

impl TreeEntry<'_> {
    /// `None` for a submodule's commit, which is in another repository.
    pub fn kind(&self) -> Option<Kind> {
        match self.mode >> 12 {
            0o04 => Some(Kind::Tree),
            0o10 | 0o12 => Some(Kind::Blob),
            _ => None,
        }
    }

    pub fn is_link(&self) -> bool {
        self.mode >> 12 == 0o12
    }

    /// A folder sorts as if its name ended in a slash.
    pub fn compare(&self, other: &Self) -> Ordering {
        let shared = self.name.len().min(other.name.len());
        let next =
            |it: &Self| it.name.get(shared).copied().or((it.kind() == Some(Kind::Tree)).then_some(b'/'));
        self.name[..shared].cmp(&other.name[..shared]).then_with(|| next(self).cmp(&next(other)))
    }
}

/// It ends early at what is not an entry, and `rest` is then not empty.
#[derive(Clone)]
pub struct Entries<'a> {
    pub rest: &'a [u8],
    id_bytes: usize,
}

impl<'a> Entries<'a> {
    pub fn new(hash: HashKind, tree: &'a [u8]) -> Self {
        Self { rest: tree, id_bytes: hash.bytes() }
    }

    /// Moves both past the entries that they begin with alike.
    fn skip_shared(&mut self, other: &mut Self) {
        let (shared, mut skipped) = (&self.rest[..common_length(self.rest, other.rest)], 0);
        while let Some(end) = name_end(&shared[skipped..])
            .map(|at| skipped + at + 1 + self.id_bytes)
            .filter(|&end| end <= shared.len())
        {
            skipped = end;
        }
        (self.rest, other.rest) = (&self.rest[skipped..], &other.rest[skipped..]);
    }

    /// Each entry that `earlier` does not have, with the one that it has under the same name.
    pub fn changes(
        &mut self,
        mut earlier: Self,
        mut visit: impl FnMut(TreeEntry<'a>, Option<TreeEntry<'a>>),
    ) {
        loop {
            self.skip_shared(&mut earlier);
            let (mut own_rest, mut earlier_rest) = (self.clone(), earlier.clone());
            let Some(own) = own_rest.next() else { return };
            let other = earlier_rest.next();
            let order = other.map_or(Ordering::Less, |other| own.compare(&other));
            if order != Ordering::Greater {
                visit(own, other.filter(|_| order == Ordering::Equal));
                *self = own_rest;
            }
            if order != Ordering::Less {
                earlier = earlier_rest;
            }
        }
    }
}

/// Names are short, so a look at the first words beats a call.
fn name_end(bytes: &[u8]) -> Option<usize> {
    const LOW_BITS: u128 = u128::MAX / 255;
    for (index, word) in bytes.as_chunks::<16>().0.iter().take(3).enumerate() {
        let word = u128::from_le_bytes(*word);
        let zeros = word.wrapping_sub(LOW_BITS) & !word & LOW_BITS << 7;
        if zeros != 0 {
            return Some(16 * index + zeros.trailing_zeros() as usize / 8);
        }
    }
    memchr::memchr(0, bytes)
}

impl<'a> Iterator for Entries<'a> {
    type Item = TreeEntry<'a>;

    fn next(&mut self) -> Option<TreeEntry<'a>> {
        let (text, rest) = self.rest.split_at(name_end(self.rest)?);
        let (mode_text, name) = text.split_at(text.iter().position(|byte| !matches!(byte, b'0'..=b'7'))?);
        let name = name.strip_prefix(b" ").filter(|name| !name.is_empty() && !mode_text.is_empty())?;
        let (id, rest) = rest[1..].split_at_checked(self.id_bytes)?;
        self.rest = rest;
        let mode = mode_text.iter().fold(0_u16, |mode, digit| mode << 3 | u16::from(digit - b'0'));
        Some(TreeEntry { mode_text, mode, name, id })
    }
}
