//! Git's objects, as a card is told of them.

use bytemuck::{Pod, Zeroable};

/// A base is indexed at every so many bytes.
pub const INDEX_STRIDE: usize = 8;
/// What an object takes of a desk besides its bytes: its record, its id, its header and its padding.
const OVERHEAD_BYTES: u64 = 320;

pub fn index_slots(size: usize) -> usize {
    size / INDEX_STRIDE + 1
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HashKind {
    Sha1,
    Sha256,
}

impl HashKind {
    pub fn bytes(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }
}

/// The numbers are those in a pack.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Commit = 1,
    Tree = 2,
    Blob = 3,
    Tag = 4,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];

    pub fn name(self) -> &'static str {
        ["commit", "tree", "blob", "tag"][self as usize - 1]
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

pub struct Recipe<'a> {
    pub kind: Kind,
    pub size: u32,
    /// An earlier recipe.
    pub base: Option<u32>,
    /// The object, or the steps of its delta.
    pub bytes: &'a [u8],
    /// For itself, and not only as a base of recipes.
    pub is_needed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Ids,
    Deltas,
}

impl Purpose {
    /// What an object has beside it: SHA-1's state before each block, or its index.
    pub(crate) fn companion_bytes(self, size: u64) -> u64 {
        match self {
            Self::Ids => (size / 64 + 2) * 20,
            Self::Deltas => 4 * index_slots(size as usize) as u64,
        }
    }

    /// What it takes of a desk.
    pub fn cost(self, size: u64, recipe_bytes: u64) -> u64 {
        size.saturating_add(recipe_bytes).saturating_add(self.companion_bytes(size) + OVERHEAD_BYTES)
    }
}

#[derive(Clone, Copy)]
pub struct DeskSize {
    pub count: usize,
    /// What the costs of a batch may add up to.
    pub bytes: u64,
    /// The largest object or delta.
    pub object_bytes: u64,
}

/// Two objects, and a limit on their delta's size or else that size. `u32::MAX` stands for none.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Pair {
    pub target: u32,
    pub base: u32,
    pub bytes: u32,
}

pub enum Made {
    Deflated(Vec<u8>),
    /// A core deflates one of this size sooner than a warp.
    Plain(Vec<u8>),
}
