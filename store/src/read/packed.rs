//! Reading bodies as they are stored, for a caller that decodes and checks them elsewhere.

use std::{collections::HashMap, sync::Arc};

use quern_proto::{PackedBase, PackedChunk};

use crate::{
    bodies::BodyReader,
    db::{
        Db,
        manifest::Entries,
        rows::{ChunkRef, Slot, SlotRow},
    },
};

/// Fills `buffer` from `offset`, which is where `entries` begin. `row_of` checks each against its slot.
pub fn read(
    db: &Db,
    mut entries: Entries<'_>,
    row_of: impl Fn(ChunkRef) -> Option<SlotRow>,
    offset: u64,
    buffer: &mut [u8],
) -> Option<Vec<PackedChunk>> {
    let (mut bodies, mut chunks, mut filled) = (BodyReader::new(db), Vec::new(), 0);
    // They lie in other files.
    let (mut base_bodies, mut bases) = (BodyReader::new(db), HashMap::new());
    let mut base = |&slot: &Slot| {
        let read = || {
            let row = db.slot(slot).ok()?.filter(SlotRow::is_whole)?;
            Some(Arc::new(PackedBase {
                size: row.size,
                codec: row.codec,
                body: base_bodies.read_owned(&row).ok()?,
            }))
        };
        bases.entry(slot).or_insert_with(read).clone()
    };
    while filled < buffer.len() {
        let (_, entry) = entries.entry().ok()?.filter(|&(start, _)| start == offset + filled as u64)?;
        let place = buffer.get_mut(filled..filled + entry.size as usize)?;
        let row @ SlotRow { id, size, codec, body_bytes, .. } = row_of(entry)?;
        bodies.read_unchecked(&row, place.get_mut(..body_bytes as usize)?).ok()?;
        let bases = row.bases.iter().map(&mut base).collect::<Option<_>>()?;
        chunks.push(PackedChunk { id, offset: filled as u32, size, codec, body_bytes, bases });
        filled += place.len();
    }
    Some(chunks)
}
