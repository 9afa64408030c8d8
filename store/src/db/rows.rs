//! The values of the tables. They are encoded with postcard, so the order of fields and variants is
//! part of the stored format.

use std::{
    fmt,
    ops::{Deref, Range, RangeInclusive},
};

use quern_proto::{ChunkId, Codec, ObjectId, lens::MAX_BASES, wire::BucketMode};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::types::{Error, Hold, Metadata, Result, Time};

pub fn encode(row: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(row, Vec::with_capacity(96)).expect("rows have only types that postcard encodes")
}

pub fn decode<Row: DeserializeOwned>(bytes: &[u8]) -> Result<Row> {
    postcard::from_bytes(bytes).map_err(|cause| Error::Damaged(format!("a row does not decode ({cause})")))
}

/// A stored chunk's sequential number. It never changes, wherever the chunk's body moves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub(crate) u64);

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The sequential number of a body file, or of the inbox that will become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileNumber(pub u64);

impl FileNumber {
    pub const MAX_BODIES: u64 = 1 << 24;
    const PER_SHELF: u64 = 1024;

    /// Whether its positions can be written down.
    pub fn is_possible(self) -> bool {
        self.0 < u64::MAX / Self::MAX_BODIES
    }

    pub fn shelf(self) -> u64 {
        self.0 / Self::PER_SHELF
    }

    /// All the numbers of its shelf.
    pub fn shelf_mates(self) -> Range<Self> {
        Self(self.shelf() * Self::PER_SHELF)..Self((self.shelf() + 1) * Self::PER_SHELF)
    }

    pub fn position(self, ordinal: u64) -> Position {
        Position(self.0 * Self::MAX_BODIES + ordinal)
    }

    pub fn positions(self) -> RangeInclusive<Position> {
        self.position(0)..=self.position(Self::MAX_BODIES - 1)
    }
}

/// Where a body lies: its file's number, then its ordinal in that file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    pub fn file(self) -> FileNumber {
        FileNumber(self.0 / FileNumber::MAX_BODIES)
    }

    pub fn key(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

/// A position, and the offset of the body's block in its file, unless only RocksDB knows that.
#[derive(Debug, Clone, Copy)]
pub struct Location {
    pub position: Position,
    pub offset: Option<u64>,
}

impl Location {
    pub fn at(position: Position, offset: u64) -> Self {
        Self { position, offset: Some(offset) }
    }
}

/// The chunks that a delta is made against, in the order of its prefix.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bases {
    slots: [Slot; MAX_BASES],
    count: u8,
}

impl Deref for Bases {
    type Target = [Slot];

    fn deref(&self) -> &[Slot] {
        &self.slots[..self.count.into()]
    }
}

impl FromIterator<Slot> for Bases {
    /// Takes as many as there is room for.
    fn from_iter<Slots: IntoIterator<Item = Slot>>(slots: Slots) -> Self {
        let mut bases = Self::default();
        for (place, slot) in bases.slots.iter_mut().zip(slots) {
            *place = slot;
            bases.count += 1;
        }
        bases
    }
}

/// Which repack has seen a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seen {
    Never,
    /// One of format 1, which had no lenses and one base.
    WithoutLenses,
    WithLenses,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredSlot", into = "StoredSlot")]
pub struct SlotRow {
    pub id: ChunkId,
    pub size: u32,
    pub body_bytes: u32,
    pub codec: Codec,
    pub position: Position,
    pub bases: Bases,
    /// Set before the first delta against this chunk is written. Such a chunk never becomes a delta.
    pub is_base: bool,
    pub seen: Seen,
    /// How much smaller a delta is than the body that it replaced.
    pub saved_bytes: u32,
    pub offset: Option<u64>,
}

impl SlotRow {
    pub fn moved_to(self, Location { position, offset }: Location) -> Self {
        Self { position, offset, ..self }
    }

    pub fn is_whole(&self) -> bool {
        self.bases.is_empty()
    }

    pub fn awaits_repack(&self) -> bool {
        self.seen != Seen::WithLenses && self.is_whole()
    }
}

#[derive(Serialize, Deserialize)]
struct StoredSlot {
    id: ChunkId,
    size: u32,
    body_bytes: u32,
    codec: Codec,
    position: Position,
    base: Option<Slot>,
    is_base: bool,
    seen: Seen,
    saved_bytes: u32,
    #[serde(skip_serializing_if = "Tail::is_none", deserialize_with = "unless_ended")]
    tail: Tail,
}

/// A row of format 1 ends before this.
#[derive(Default, Serialize, Deserialize)]
enum Tail {
    #[default]
    None,
    Offset(u64),
    MoreBases(Option<u64>, Slot, Option<Slot>),
}

impl Tail {
    fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }
}

fn unless_ended<'de, Rest: Deserializer<'de>, Field: Deserialize<'de> + Default>(
    rest: Rest,
) -> std::result::Result<Field, Rest::Error> {
    Ok(Field::deserialize(rest).unwrap_or_default())
}

impl From<StoredSlot> for SlotRow {
    fn from(row: StoredSlot) -> Self {
        let StoredSlot { id, size, body_bytes, codec, position, base, is_base, seen, saved_bytes, tail } =
            row;
        let (offset, second, third) = match tail {
            Tail::None => (None, None, None),
            Tail::Offset(offset) => (Some(offset), None, None),
            Tail::MoreBases(offset, second, third) => (offset, Some(second), third),
        };
        let bases = [base, second, third].into_iter().flatten().collect();
        Self { id, size, body_bytes, codec, position, bases, is_base, seen, saved_bytes, offset }
    }
}

impl From<SlotRow> for StoredSlot {
    fn from(row: SlotRow) -> Self {
        let SlotRow { id, size, body_bytes, codec, position, bases, is_base, seen, saved_bytes, offset } =
            row;
        let tail = match bases.get(1) {
            Some(&second) => Tail::MoreBases(offset, second, bases.get(2).copied()),
            None => offset.map_or(Tail::None, Tail::Offset),
        };
        let base = bases.first().copied();
        Self { id, size, body_bytes, codec, position, base, is_base, seen, saved_bytes, tail }
    }
}

/// One chunk of a manifest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRef {
    pub slot: Slot,
    pub size: u32,
    id_prefix: [u8; 8],
}

impl ChunkRef {
    pub fn new(slot: Slot, id: ChunkId, size: u32) -> Self {
        Self { slot, size, id_prefix: id.prefix().to_le_bytes() }
    }

    pub fn matches(&self, row: &SlotRow) -> bool {
        *self == Self::new(self.slot, row.id, row.size)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Manifest {
    Inline(Vec<ChunkRef>),
    /// Its number in the manifests table.
    Paged(u64),
}

/// Exists exactly while something holds the object.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ObjectRow {
    pub size: u64,
    pub chunks: u64,
    /// In all buckets.
    pub holds: u64,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
pub enum HoldRow {
    V1 { object: ObjectId, size: u64, modified: Time, metadata: Metadata },
}

impl From<HoldRow> for Hold {
    fn from(HoldRow::V1 { object, size, modified, metadata }: HoldRow) -> Self {
        Self { object, size, modified: modified.into(), metadata }
    }
}

/// An object's presence in one bucket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MemberRow {
    pub size: u64,
    pub holds: u64,
    /// Those of the holds that are multipart parts.
    pub parts: u64,
    pub used: Time,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct BucketRow {
    pub mode: BucketMode,
    pub cache_keys_only: bool,
    pub created: Time,
    pub objects: u64,
    pub size: u64,
    pub holds: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub objects: u64,
    pub logical_bytes: u64,
    pub chunks: u64,
    pub unique_bytes: u64,
    pub stored_bytes: u64,
    /// Those that no repack has seen.
    pub pending_chunks: u64,
    pub delta_chunks: u64,
    pub delta_saved_bytes: u64,
    /// How much smaller than its chunks the bodies of each lens are. A row of format 1 ends before this.
    pub lens_saved_bytes: [u64; 2],
}

impl Totals {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode(bytes).or_else(|_| {
            // No repack with lenses has run, so every whole chunk awaits one.
            let earlier: Self = decode(&[bytes, &[0, 0]].concat())?;
            Ok(Self { pending_chunks: earlier.chunks.saturating_sub(earlier.delta_chunks), ..earlier })
        })
    }

    /// What is left without the chunks in `part`.
    pub fn without_chunks(self, part: &Self) -> Self {
        Self {
            chunks: self.chunks.saturating_sub(part.chunks),
            unique_bytes: self.unique_bytes.saturating_sub(part.unique_bytes),
            stored_bytes: self.stored_bytes.saturating_sub(part.stored_bytes),
            pending_chunks: self.pending_chunks.saturating_sub(part.pending_chunks),
            delta_chunks: self.delta_chunks.saturating_sub(part.delta_chunks),
            delta_saved_bytes: self.delta_saved_bytes.saturating_sub(part.delta_saved_bytes),
            lens_saved_bytes: [0, 1]
                .map(|lens| self.lens_saved_bytes[lens].saturating_sub(part.lens_saved_bytes[lens])),
            ..self
        }
    }

    pub fn add_chunk(&mut self, row: &SlotRow) {
        self.chunks += 1;
        self.unique_bytes += u64::from(row.size);
        self.stored_bytes += u64::from(row.body_bytes);
        self.pending_chunks += u64::from(row.awaits_repack());
        self.delta_chunks += u64::from(!row.is_whole());
        self.delta_saved_bytes += u64::from(row.saved_bytes);
        if let Some(lens) = Codec::LENSES.iter().position(|&lens| lens == row.codec) {
            self.lens_saved_bytes[lens] += u64::from(row.size.saturating_sub(row.body_bytes));
        }
    }

    pub fn remove_chunk(&mut self, row: &SlotRow) {
        let mut chunk = Self::default();
        chunk.add_chunk(row);
        *self = self.without_chunks(&chunk);
    }
}
