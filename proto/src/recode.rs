//! What a repack asks of a path, and the CPU's way of doing it.

use std::{borrow::Cow, collections::VecDeque};

use crate::{
    ChunkId, Codec, Sketch,
    cut::MAX_CHUNK_BYTES,
    frame::{self, Effort},
    lens::{
        Lens, MAX_BASES, Viewpoint,
        deflate::{self, Walker},
        floats::Elements,
        marks::{self, Mark},
    },
};

/// A stored chunk that has no base. It may be damaged in any way.
#[derive(Debug, Clone, Copy)]
pub struct Whole<'a> {
    pub id: ChunkId,
    pub size: u32,
    pub codec: Codec,
    pub body: &'a [u8],
}

impl<'a> Whole<'a> {
    /// Not checked against the id.
    pub fn decode(&self) -> Option<Cow<'a, [u8]>> {
        if self.codec == Codec::Raw {
            return (self.body.len() == self.size as usize).then_some(self.body.into());
        }
        let mut chunk = vec![0; (self.size as usize).min(MAX_CHUNK_BYTES)];
        self.codec.decode(self.body, &[], &mut chunk).ok().map(|()| chunk.into())
    }

    fn unpack(&self) -> Option<Vec<u8>> {
        self.decode().filter(|chunk| ChunkId::of(chunk) == self.id).map(Cow::into_owned)
    }

    /// What compresses well as it is holds neither deflate nor weights.
    pub fn may_need_lens(&self) -> bool {
        3 * self.body.len() >= 2 * self.size as usize || self.codec == Codec::Floats
    }
}

/// What a repack learns from a chunk's bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sight {
    pub sketch: Sketch,
    pub content: Content,
    pub marks: Vec<Mark>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Other,
    Deflate(Viewpoint),
    Floats(Elements),
}

/// Asks for one body: a zstd frame, unless it names a lens.
#[derive(Debug, Clone)]
pub struct Order<'a> {
    /// An index into the page.
    pub chunk: usize,
    pub bases: Vec<Whole<'a>>,
    pub lens: Option<Lens>,
    /// The chunk's own, for the deflate lens.
    pub viewpoint: Option<&'a Viewpoint>,
}

impl Order<'_> {
    pub fn whole(chunk: usize) -> Self {
        Self { chunk, bases: Vec::new(), lens: None, viewpoint: None }
    }

    pub fn codec(&self) -> Codec {
        self.lens.as_ref().map_or(if self.bases.is_empty() { Codec::Zstd } else { Codec::Delta }, Lens::codec)
    }
}

/// Works on one page of chunks, and keeps them decoded between its calls.
pub trait Recoder {
    /// Takes the page, whose chunks should be in the order of their object. Of one that does not match its id
    /// there is no sight.
    fn sketch(&mut self, page: &[Whole]) -> Vec<Option<Sight>>;

    /// Bodies that have been decoded again and found right. There is none where it would be no smaller
    /// than the chunk, or where the chunk or a base does not match its id.
    fn recode(&mut self, page: &[Whole], orders: &[Order]) -> Vec<Option<Vec<u8>>>;
}

/// libzstd and the lenses, on the calling thread.
#[derive(Default)]
pub struct CpuRecoder {
    chunks: Vec<Option<Vec<u8>>>,
    views: Vec<Option<(Viewpoint, Vec<u8>)>>,
    /// Neighbours share their bases.
    last_bases: VecDeque<(ChunkId, Vec<u8>)>,
}

impl CpuRecoder {
    /// One body, as [`Recoder::recode`] gives it, of a chunk that is in no page.
    pub fn recode_alone(chunk: &Whole, order: &Order) -> Option<Vec<u8>> {
        checked_body(&chunk.unpack()?, None, &Self::default().join(&order.bases)?, order)
    }

    fn join(&mut self, bases: &[Whole]) -> Option<Vec<u8>> {
        let mut joined =
            Vec::with_capacity(bases.iter().map(|it| MAX_CHUNK_BYTES.min(it.size as usize)).sum());
        for base in bases {
            let found = self.last_bases.iter().position(|(id, _)| *id == base.id);
            let kept = found.and_then(|index| self.last_bases.remove(index));
            let kept = kept.or_else(|| Some((base.id, base.unpack()?)))?;
            joined.extend_from_slice(&kept.1);
            self.last_bases.truncate(MAX_BASES);
            self.last_bases.push_front(kept);
        }
        Some(joined)
    }
}

impl Recoder for CpuRecoder {
    fn sketch(&mut self, page: &[Whole]) -> Vec<Option<Sight>> {
        self.chunks = page.iter().map(Whole::unpack).collect();
        self.views = vec![None; page.len()];
        let (mut walker, mut room) = (Walker::default(), Vec::new());
        let mut sights = Vec::with_capacity(page.len());
        for ((whole, chunk), kept) in page.iter().zip(&self.chunks).zip(&mut self.views) {
            let (content, marks) = match chunk.as_ref().filter(|_| whole.may_need_lens()) {
                None => {
                    walker.skip();
                    (Content::Other, Vec::new())
                }
                Some(chunk) if let Some(elements) = Elements::detect(chunk) => {
                    walker.skip();
                    (Content::Floats(elements), marks::of_floats(chunk, elements))
                }
                Some(chunk) => match walker.step(chunk, &mut room) {
                    (guide, survey) if survey.is_worth_a_lens(chunk.len()) => {
                        let viewpoint =
                            Viewpoint { chunk_bytes: whole.size, view_bytes: survey.view_bytes, guide };
                        *kept = Some((viewpoint.clone(), room.clone()));
                        (Content::Deflate(viewpoint), marks::of_view(&room))
                    }
                    _ => (Content::Other, Vec::new()),
                },
            };
            sights.push(chunk.as_ref().map(|chunk| Sight { sketch: Sketch::of(chunk), content, marks }));
        }
        sights
    }

    fn recode(&mut self, _page: &[Whole], orders: &[Order]) -> Vec<Option<Vec<u8>>> {
        let recode = |order: &Order| {
            let bases = self.join(&order.bases)?;
            let view =
                self.views.get(order.chunk)?.as_ref().filter(|(seen, _)| Some(seen) == order.viewpoint);
            checked_body(self.chunks[order.chunk].as_ref()?, view.map(|(_, view)| &view[..]), &bases, order)
        };
        orders.iter().map(recode).collect()
    }
}

/// `chunk` is known to match its id, so a body that gives the same bytes does too.
fn checked_body(chunk: &[u8], view: Option<&[u8]>, bases: &[u8], order: &Order) -> Option<Vec<u8>> {
    let body = match (&order.lens, view) {
        (None, _) => {
            frame::encode(chunk, bases, if bases.is_empty() { Effort::Whole } else { Effort::Delta })
        }
        (Some(lens @ Lens::Floats { elements, shift }), _) => {
            lens.encode(&elements.split(chunk, bases, *shift), bases)
        }
        (Some(lens), Some(view)) => lens.encode(view, bases),
        (Some(lens), None) => {
            let mut view = Vec::new();
            deflate::view(chunk, &order.viewpoint?.guide, &mut view);
            lens.encode(&view, bases)
        }
    };
    let (body, mut decoded) = (body.filter(|body| body.len() < chunk.len())?, vec![0; chunk.len()]);
    (order.codec().decode(&body, bases, &mut decoded).is_ok() && decoded == chunk).then_some(body)
}
