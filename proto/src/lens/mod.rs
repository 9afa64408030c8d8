//! Lenses: reversible views of a chunk in which similar data looks similar. `docs/format.md` specifies them.
//!
//! A body is a [`Recipe`] and then the view, in parts. Each part is a zstd frame, or is as it was.

pub mod deflate;
pub mod floats;
pub mod marks;
#[cfg(feature = "samples")]
pub mod samples;
#[cfg(test)]
mod tests;
mod views;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::{
    deflate::{Guide, max_view_bytes},
    floats::Elements,
};
use crate::{
    Codec,
    cut::MAX_CHUNK_BYTES,
    frame::{self, Effort},
};

pub const MAX_BASES: usize = 3;
const MAX_PARTS: usize = 4;

/// All that it takes to view a chunk through the deflate lens.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Viewpoint {
    pub chunk_bytes: u32,
    pub view_bytes: u32,
    pub guide: Guide,
}

impl Viewpoint {
    pub fn is_possible(&self) -> bool {
        self.chunk_bytes as usize <= MAX_CHUNK_BYTES
            && self.view_bytes as usize <= max_view_bytes(self.chunk_bytes as usize)
            && self.guide.is_possible()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lens {
    /// The views of the bases, end to end, are the prefix of each frame.
    Tokens(Vec<Viewpoint>),
    /// The chunk's first byte is set against the one at `shift` in its bases, if it has any.
    Floats { elements: Elements, shift: i32 },
}

impl Lens {
    pub fn codec(&self) -> Codec {
        match self {
            Self::Tokens(_) => Codec::Tokens,
            Self::Floats { .. } => Codec::Floats,
        }
    }

    /// The parts of a view. None is larger than one block of zstd.
    pub fn parts(&self, view_bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = match self {
            Self::Tokens(_) => view_bytes.div_ceil(MAX_CHUNK_BYTES),
            Self::Floats { elements, .. } => elements.width.into(),
        };
        (0..count).map(move |part| view_bytes * part / count..view_bytes * (part + 1) / count)
    }

    /// Puts a body together from a view's parts, each as a frame or as it is.
    pub fn body(&self, view_bytes: usize, parts: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        let stored_bytes = parts.iter().map(|part| part.as_ref().len() as u32).collect();
        let recipe = Recipe { lens: self.clone(), view_bytes: view_bytes as u32, stored_bytes };
        let mut body = postcard::to_stdvec(&recipe).ok()?;
        parts.iter().for_each(|part| body.extend_from_slice(part.as_ref()));
        Some(body)
    }

    /// A part's frame must be smaller than this to be worth decoding.
    pub fn frame_limit(part_bytes: usize) -> usize {
        part_bytes - part_bytes / 64
    }

    /// `bases` are the bases' bytes, end to end.
    pub(crate) fn encode(&self, view: &[u8], bases: &[u8]) -> Option<Vec<u8>> {
        let effort = if self.codec() == Codec::Tokens { Effort::Delta } else { Effort::Plane };
        let prefix = self.prefix(bases)?;
        let encode = |part: Range<usize>| {
            let frame = frame::encode(&view[part.clone()], &prefix, effort);
            frame.filter(|it| it.len() < Self::frame_limit(part.len())).unwrap_or_else(|| view[part].to_vec())
        };
        self.body(view.len(), &Vec::from_iter(self.parts(view.len()).map(encode)))
    }

    fn prefix(&self, bases: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Tokens(viewpoints) => views::of_bases(viewpoints, bases),
            Self::Floats { .. } => Some(Vec::new()),
        }
    }
}

/// What a body begins with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recipe {
    pub lens: Lens,
    pub view_bytes: u32,
    /// For each part. One that is stored at its own size is not a frame.
    stored_bytes: Vec<u32>,
}

/// A part's place in the view, and in the body.
pub struct Part {
    pub view: Range<usize>,
    pub stored: Range<usize>,
}

impl Recipe {
    /// `None` unless the body is of this codec and all its sizes are possible for a chunk of this size.
    pub fn read(codec: Codec, body: &[u8], chunk_bytes: usize) -> Option<(Self, Vec<Part>)> {
        let (recipe, rest) = postcard::take_from_bytes::<Self>(body).ok()?;
        let view_bytes = recipe.view_bytes as usize;
        let is_possible = match &recipe.lens {
            Lens::Tokens(bases) => {
                bases.len() <= MAX_BASES
                    && bases.iter().all(Viewpoint::is_possible)
                    && view_bytes <= max_view_bytes(chunk_bytes)
            }
            Lens::Floats { elements, .. } => {
                elements.are_possible()
                    && view_bytes == elements.plane_bytes(chunk_bytes) * usize::from(elements.width)
            }
        };
        (is_possible && recipe.lens.codec() == codec && recipe.stored_bytes.len() <= MAX_PARTS)
            .then_some(())?;
        let (mut end, mut sizes) = (body.len() - rest.len(), recipe.stored_bytes.iter());
        let place = |view: Range<usize>| {
            let stored =
                end..end + *sizes.next().filter(|&&it| (1..=view.len()).contains(&(it as usize)))? as usize;
            end = stored.end;
            Some(Part { view, stored })
        };
        let parts = recipe.lens.parts(view_bytes).map(place).collect::<Option<Vec<_>>>()?;
        (end == body.len()).then_some((recipe, parts))
    }
}

/// `None` unless it fills `chunk` exactly.
pub(crate) fn decode(codec: Codec, body: &[u8], bases: &[u8], chunk: &mut [u8]) -> Option<()> {
    let (Recipe { lens, view_bytes, .. }, parts) = Recipe::read(codec, body, chunk.len())?;
    let (prefix, mut view) = (lens.prefix(bases)?, vec![0; view_bytes as usize]);
    for Part { view: place, stored } in parts {
        let (stored, part) = (&body[stored], &mut view[place]);
        if stored.len() == part.len() {
            part.copy_from_slice(stored);
        } else {
            frame::decode(stored, &prefix, part).filter(|&bytes| bytes == part.len())?;
        }
    }
    match lens {
        Lens::Tokens(_) => deflate::rebuild(&view, chunk),
        Lens::Floats { elements, shift } => elements.join(&view, bases, shift, chunk),
    }
}
