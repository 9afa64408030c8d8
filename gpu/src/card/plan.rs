//! Decoding stored chunks of any codec on a lane, for a download or a repack. A plan places everything in the
//! lane's memory and gathers the kernels' records. It then runs in one round trip, in this order:
//!
//! 1. Chunks without bases are decoded.
//! 2. Views are made, and the bases of each delta are brought end to end.
//! 3. Deltas are decoded, and floats are split for encoding.
//! 4. Chunks are hashed.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    ops::Range,
};

use bytemuck::{Pod, Zeroable};
use quern_proto::{
    Codec,
    cut::MAX_CHUNK_BYTES,
    lens::{
        Lens, Part, Recipe, Viewpoint,
        deflate::{Guide, Survey},
        floats::Elements,
    },
};

use super::{
    device::{Kernel, Step},
    lane::Lane,
    layout::{Extent, Frame, Layout, NONE, OVERREAD_BYTES, Piece},
};
use crate::types::error::Error;

/// `CopyTask` in deflate_rebuild.cuh.
type CopyTask = [Extent; 2];

/// `ViewTask` in deflate_view.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ViewTask {
    chunk: Extent,
    start: u32,
    header: Extent,
    room: Extent,
    survey: [u32; 5],
}

/// `PlaneTask` in planes.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PlaneTask {
    chunk: Extent,
    planes: u32,
    base: Extent,
    shift: i32,
    width: u32,
    lead: u32,
    is_join: u32,
}

/// Where something will lie once the plan has run.
#[derive(Clone, Default)]
pub(super) struct Made {
    pub bytes: Extent,
    /// The numbers of the decodings that it needs, each of which the card may decline.
    needs: Vec<u32>,
}

impl From<Extent> for Made {
    fn from(bytes: Extent) -> Self {
        Self { bytes, needs: Vec::new() }
    }
}

#[derive(Default)]
struct Stage {
    blocks: (Vec<Extent>, Vec<Piece>),
    frames: (Vec<Frame>, Vec<Piece>),
    copies: Vec<CopyTask>,
    planes: Vec<PlaneTask>,
}

/// Its memory has three zones. What is sent and what may serve as a prefix each grow upwards with no gaps, so that
/// neighbouring bases need no copy. Scratch grows downwards from the end.
#[derive(Default)]
pub(super) struct Plan<'a> {
    free: Range<usize>,
    sent: Vec<Cow<'a, [u8]>>,
    sent_bytes: usize,
    front: Range<usize>,
    scratch_bytes: usize,
    /// What the caller will need after the run: of the lane's memory, of its table, and of its transfer buffer.
    pub reserved: [usize; 3],
    /// Bodies by their address on the host.
    wholes: HashMap<usize, Option<Made>>,
    base_views: HashMap<(Extent, Viewpoint), Extent>,
    decodings: u32,
    stages: [Stage; 2],
    views: Vec<ViewTask>,
    gathers: Vec<CopyTask>,
    rebuilds: Vec<CopyTask>,
    hashes: Vec<Piece>,
}

impl<'a> Plan<'a> {
    /// Plans as many of the first items as fit in `free`, perhaps none, and returns what `add` gave for each.
    pub fn fitting<Item, Added>(
        layout: &Layout,
        free: Range<usize>,
        items: impl Iterator<Item = Item> + Clone,
        add: impl Fn(&mut Self, Item) -> Added,
    ) -> (Self, Vec<Added>) {
        let start = |sent_bytes: usize| {
            let front = free.start + sent_bytes + 16;
            Self { free: free.clone(), front: front..front, ..Self::default() }
        };
        let mut trial = start(layout.transfer_bytes());
        let sent_totals = items.clone().map_while(|item| {
            add(&mut trial, item);
            trial.fits(layout).then_some(trial.sent_bytes)
        });
        let (count, sent_bytes) = (1..).zip(sent_totals).last().unwrap_or_default();
        let mut plan = start(sent_bytes);
        let added = items.take(count).map(|item| add(&mut plan, item)).collect();
        (plan, added)
    }

    fn fits(&self, layout: &Layout) -> bool {
        let stage_bytes = |stage: &Stage| {
            let pieces = (stage.blocks.1.len() + stage.frames.1.len()) * size_of::<(Piece, Frame)>();
            pieces + size_of_val(&stage.copies[..]) + size_of_val(&stage.planes[..])
        };
        let record_bytes = self.stages.iter().map(stage_bytes).sum::<usize>()
            + size_of_val(&self.views[..])
            + (self.gathers.len() + self.rebuilds.len()) * size_of::<CopyTask>()
            + size_of_val(&self.hashes[..]);
        let [memory, table, transfer] = self.reserved;
        self.sent_bytes + self.front.len() + self.scratch_bytes + memory + 48 <= self.free.len()
            && record_bytes.max(table) <= layout.table_bytes()
            && self.sent_bytes.max(transfer) <= layout.transfer_bytes()
    }

    /// All of a lane's memory. Kernels read a little past both ends of what they get.
    pub fn all_of(layout: &Layout) -> Range<usize> {
        OVERREAD_BYTES..(layout.work_bytes() - OVERREAD_BYTES) / 16 * 16
    }

    /// What it leaves for a later plan, which may overwrite this one's scratch.
    pub fn rest(&self) -> Range<usize> {
        self.front.end.next_multiple_of(16)..self.free.end
    }

    pub fn send(&mut self, bytes: impl Into<Cow<'a, [u8]>>) -> Extent {
        let bytes = bytes.into();
        let place = Extent { start: (self.free.start + self.sent_bytes) as u32, size: bytes.len() as u32 };
        self.sent_bytes += bytes.len();
        self.sent.push(bytes);
        place
    }

    pub fn take(&mut self, bytes: usize) -> Extent {
        self.front.end += bytes;
        Extent { start: (self.front.end - bytes) as u32, size: bytes as u32 }
    }

    /// Aligned to 16 bytes.
    pub fn take_scratch(&mut self, bytes: usize) -> Extent {
        self.scratch_bytes += bytes.next_multiple_of(16);
        Extent { start: self.free.end.saturating_sub(self.scratch_bytes) as u32, size: bytes as u32 }
    }

    /// Sends a chunk that has no base, unless it has been, and decodes it. `None` if its sizes are impossible.
    pub fn whole(&mut self, codec: Codec, body: &'a [u8], size: u32) -> Option<Made> {
        if !(1..=size as usize).contains(&body.len()) || size as usize > MAX_CHUNK_BYTES {
            return None;
        } else if let Some(known) = self.wholes.get(&body.as_ptr().addr()) {
            return known.clone().filter(|known| known.bytes.size == size);
        }
        let sent = self.send(body);
        let to = if codec == Codec::Raw { Extent { size, ..sent } } else { self.take(size as usize) };
        let made = self.decode(codec, body, sent, &Made::default(), to);
        self.wholes.insert(body.as_ptr().addr(), made.clone());
        made
    }

    /// Its survey is among the outcome's, in the order of the calls.
    pub fn view(&mut self, chunk: Extent, guide: &Guide, room: Extent) {
        let (start, header) = (guide.start.unwrap_or(NONE), self.send(guide.header.clone()));
        self.views.push(ViewTask { chunk, start, header, room, survey: [0; 5] });
    }

    /// A view in scratch, where it parts no bases. `None` if the viewpoint cannot be this chunk's.
    pub fn view_apart(&mut self, chunk: Extent, viewpoint: &Viewpoint) -> Option<Extent> {
        self.view_from(chunk, viewpoint, Self::take_scratch)
    }

    fn view_from(
        &mut self,
        chunk: Extent,
        viewpoint: &Viewpoint,
        take: fn(&mut Self, usize) -> Extent,
    ) -> Option<Extent> {
        (viewpoint.is_possible() && viewpoint.chunk_bytes == chunk.size).then_some(())?;
        let room = take(self, viewpoint.view_bytes as usize);
        self.view(chunk, &viewpoint.guide, room);
        Some(room)
    }

    fn view_base(&mut self, base: Extent, viewpoint: &Viewpoint) -> Option<Extent> {
        let key = (base, viewpoint.clone());
        let known = self.base_views.get(&key).copied();
        let view = known.or_else(|| self.view_from(base, viewpoint, Self::take))?;
        self.base_views.insert(key, view);
        Some(view)
    }

    /// The bases end to end, as the lens sees them.
    pub fn prefix(&mut self, lens: Option<&Lens>, bases: &[Made]) -> Option<Made> {
        let mut parts = Vec::from_iter(bases.iter().map(|base| base.bytes));
        if let Some(Lens::Tokens(viewpoints)) = lens {
            (viewpoints.len() == bases.len()).then_some(())?;
            let views =
                parts.iter().zip(viewpoints).map(|(&base, viewpoint)| self.view_base(base, viewpoint));
            parts = views.collect::<Option<_>>()?;
        }
        let size = parts.iter().map(|part| part.size).sum();
        let mut bytes = Extent { size, ..parts.first().copied().unwrap_or_default() };
        if !parts.is_sorted_by(|one, next| one.end() == next.start) {
            bytes = self.take(size as usize);
            let mut start = bytes.start;
            for part in parts {
                self.gathers.push([part, Extent { start, ..part }]);
                start += part.size;
            }
        }
        Some(Made { bytes, needs: bases.iter().flat_map(|base| &base.needs).copied().collect() })
    }

    /// Decodes the body that lies at `at`, and is also given as it is on the host. A raw one stays where it is.
    pub fn decode(
        &mut self,
        codec: Codec,
        body: &[u8],
        at: Extent,
        prefix: &Made,
        to: Extent,
    ) -> Option<Made> {
        self.decodings += 1;
        let (number, stage) = (self.decodings, usize::from(prefix.bytes.size > 0));
        let needs = prefix.needs.iter().copied().chain([number]).collect();
        match codec {
            Codec::Raw => return (at.size == to.size).then(|| at.into()),
            Codec::Lz4 => {
                self.stages[0].blocks.0.push(at);
                self.stages[0].blocks.1.push(piece(to, number));
            }
            Codec::Zstd | Codec::Delta => self.decode_frame(stage, at, prefix.bytes, to),
            _ => {
                let (Recipe { lens, view_bytes, .. }, parts) = Recipe::read(codec, body, to.size as usize)?;
                let view = self.take_scratch(view_bytes as usize);
                let base = match lens {
                    Lens::Floats { elements, shift } => {
                        self.stages[stage].planes.push(plane_task(elements, shift, to, view, prefix, true));
                        Extent::default()
                    }
                    // A base must be ready sooner than this.
                    Lens::Tokens(_) if stage == 0 => return None,
                    Lens::Tokens(_) => {
                        self.rebuilds.push([view, to]);
                        prefix.bytes
                    }
                };
                for Part { view: place, stored } in parts {
                    if stored.len() == place.len() {
                        self.stages[stage].copies.push([at.part(&stored), view.part(&place)]);
                    } else {
                        self.decode_frame(stage, at.part(&stored), base, view.part(&place));
                    }
                }
            }
        }
        Some(Made { bytes: to, needs })
    }

    fn decode_frame(&mut self, stage: usize, Extent { start, size }: Extent, base: Extent, to: Extent) {
        let literals = self.take_scratch(to.size as usize).start;
        let frames = &mut self.stages[stage].frames;
        frames.0.push(Frame { start, size, base: base.start, base_size: base.size, literals });
        frames.1.push(piece(to, self.decodings));
    }

    /// The planes of a chunk of floats.
    pub fn split(&mut self, elements: Elements, shift: i32, chunk: Extent, prefix: &Made) -> Extent {
        let planes =
            self.take_scratch(elements.plane_bytes(chunk.size as usize) * usize::from(elements.width));
        self.stages[1].planes.push(plane_task(elements, shift, chunk, planes, prefix, false));
        planes
    }

    /// Asks for its hash.
    pub fn hash(&mut self, made: Made) -> Hashed {
        self.hashes.push(piece(made.bytes, 0));
        Hashed { index: self.hashes.len() - 1, made }
    }

    /// Runs the plan between two lists of other steps.
    pub fn run(&self, lane: &mut Lane, before: Vec<Step>, after: Vec<Step>) -> Result<Outcome, Error> {
        let mut sent_bytes = 0;
        for bytes in &self.sent {
            lane.transfer[sent_bytes..][..bytes.len()].copy_from_slice(bytes);
            sent_bytes += bytes.len();
        }
        // What comes back is first in the table.
        let (memory, mut used) = (lane.work.address, 0);
        let hashes_at = lane.order(&mut used, &self.hashes);
        let stages = self.stages.each_ref();
        let pieces_at =
            stages.map(|it| [&it.blocks.1, &it.frames.1].map(|pieces| lane.order(&mut used, pieces)));
        let piece_bytes = used;
        let views_at = lane.order(&mut used, &self.views);
        let result_bytes = used;

        let mut launches = Vec::new();
        // A kernel takes its records, those that come back, or both.
        let mut launch = |kernel: Kernel, count: usize, records: &[u8], results_at: u64| {
            let first = if records.is_empty() { results_at } else { lane.order(&mut used, records) };
            launches.extend((count > 0).then(|| kernel.launch(count, &[memory, first, results_at])));
        };
        for (index, (stage, [blocks_at, frames_at])) in stages.into_iter().zip(pieces_at).enumerate() {
            let Stage { blocks: (blocks, _), frames: (frames, _), copies, planes } = stage;
            if index == 1 {
                launch(Kernel::VIEW_CHUNKS, self.views.len(), &[], views_at);
                launch(Kernel::COPY_EXTENTS, self.gathers.len(), bytemuck::cast_slice(&self.gathers), 0);
            }
            launch(Kernel::UNPACK_BODIES, blocks.len(), bytemuck::cast_slice(blocks), blocks_at);
            launch(Kernel::UNPACK_FRAMES, frames.len(), bytemuck::cast_slice(frames), frames_at);
            launch(Kernel::COPY_EXTENTS, copies.len(), bytemuck::cast_slice(copies), 0);
            launch(Kernel::TURN_PLANES, planes.len(), bytemuck::cast_slice(planes), 0);
        }
        launch(Kernel::REBUILD_CHUNKS, self.rebuilds.len(), bytemuck::cast_slice(&self.rebuilds), 0);
        launch(Kernel::HASH_PIECES, self.hashes.len(), &[], hashes_at);

        let sending =
            Step::CopyIn { from: lane.transfer.lend(0..sent_bytes), to: memory + self.free.start as u64 };
        let steps = [lane.send_orders(used), sending].into_iter().chain(before).chain(launches);
        lane.stream
            .run(Vec::from_iter(steps.chain([lane.fetch::<u8>(hashes_at, result_bytes)]).chain(after)))?;

        let (pieces, views) = lane.fetched::<u8>(result_bytes).split_at(piece_bytes);
        let (hashes, decoded) = bytemuck::cast_slice::<_, Piece>(pieces).split_at(self.hashes.len());
        let survey = |task: &ViewTask| {
            let [view_bytes, coded_bits, first_header, last_header, last_token] = task.survey;
            Survey { view_bytes, coded_bits, first_header, last_header, last_token }
        };
        Ok(Outcome {
            hashes: hashes.to_vec(),
            declined: decoded.iter().filter(|piece| piece.size == 0).map(|piece| piece.unused).collect(),
            surveys: bytemuck::cast_slice(views).iter().map(survey).collect(),
        })
    }
}

fn piece(Extent { start, size }: Extent, decoding: u32) -> Piece {
    Piece { start, size, is_root: 1, unused: decoding, ..Piece::default() }
}

fn plane_task(
    elements: Elements,
    shift: i32,
    chunk: Extent,
    planes: Extent,
    prefix: &Made,
    is_join: bool,
) -> PlaneTask {
    let (width, lead, is_join) = (elements.width.into(), elements.lead.into(), is_join.into());
    PlaneTask { chunk, planes: planes.start, base: prefix.bytes, shift, width, lead, is_join }
}

#[derive(Clone)]
pub(super) struct Hashed {
    index: usize,
    pub made: Made,
}

pub(super) struct Outcome {
    hashes: Vec<Piece>,
    declined: HashSet<u32>,
    pub surveys: Vec<Survey>,
}

impl Outcome {
    /// An unused piece if the card declined it or any of its bases.
    pub fn of(&self, hashed: Option<&Hashed>) -> Piece {
        let decoded = hashed.filter(|it| it.made.needs.iter().all(|number| !self.declined.contains(number)));
        decoded.map(|it| self.hashes[it.index]).unwrap_or_default()
    }
}
