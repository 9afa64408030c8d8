//! The float lens. It gathers each byte of the elements into a plane of its own, since exponents are alike and
//! mantissas are not. Against a base it takes the elements' differences, as integers, first.

use serde::{Deserialize, Serialize};

const SAMPLES: usize = 512;

/// How elements lie in a chunk. They are little-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Elements {
    /// 2 or 4 bytes.
    pub width: u8,
    /// How many bytes of the first one lie before the chunk.
    pub lead: u8,
}

impl Elements {
    /// Looks for the column of bytes that holds the exponents, which is far less varied than the others.
    pub fn detect(chunk: &[u8]) -> Option<Self> {
        let words = chunk.as_chunks::<4>().0;
        let (mut counts, mut equal_pairs) = ([[0u32; 256]; 4], [0; 4]);
        for word in words.iter().step_by(Some(words.len() / SAMPLES).filter(|&step| step > 0)?).take(SAMPLES)
        {
            for (column, &byte) in word.iter().enumerate() {
                equal_pairs[column] += counts[column][usize::from(byte)];
                counts[column][usize::from(byte)] += 1;
            }
        }
        let pairs = (SAMPLES * (SAMPLES - 1) / 2) as u32;
        // A column that is all but constant is the padding of narrower floats.
        let likeness = equal_pairs.map(|equal| if equal > pairs / 10 * 9 { 0 } else { equal });
        let top = (0..4).max_by_key(|&column| likeness[column])?;
        let stands_above = |other: usize| likeness[top] > 2 * likeness[(top + other) % 4];
        let width = if stands_above(2) { 4 } else { 2 };
        let is_floats = likeness[top] > pairs / 100 && stands_above(1) && stands_above(3);
        is_floats.then_some(Self { width, lead: width - 1 - top as u8 % width })
    }

    pub fn are_possible(self) -> bool {
        [2, 4].contains(&self.width) && self.lead < self.width
    }

    pub fn plane_bytes(self, chunk_bytes: usize) -> usize {
        (usize::from(self.lead) + chunk_bytes).div_ceil(self.width.into())
    }

    /// Whole elements over `chunk_bytes` of `source` from `start` on, with zeros where it has no bytes.
    fn window(self, source: &[u8], start: i64, chunk_bytes: usize) -> Vec<u8> {
        let mut window = vec![0; self.plane_bytes(chunk_bytes) * usize::from(self.width)];
        let start = start - i64::from(self.lead);
        let source = source.get(start.max(0) as usize..).unwrap_or_default();
        let target = window.get_mut((-start).max(0) as usize..).unwrap_or_default();
        let shared = source.len().min(target.len());
        target[..shared].copy_from_slice(&source[..shared]);
        window
    }

    /// The planes, lowest first. The chunk's first byte is set against the byte of `base` at `shift`.
    pub fn split(self, chunk: &[u8], base: &[u8], shift: i32) -> Vec<u8> {
        let own = self.window(chunk, 0, chunk.len());
        let base = (!base.is_empty()).then(|| self.window(base, shift.into(), chunk.len()));
        let split = if self.width == 2 { narrow::split } else { wide::split };
        split(own, base.as_deref())
    }

    /// `None` unless the planes are those of a chunk of this size.
    pub fn join(self, planes: &[u8], base: &[u8], shift: i32, chunk: &mut [u8]) -> Option<()> {
        (planes.len() == self.plane_bytes(chunk.len()) * usize::from(self.width)).then_some(())?;
        let base = (!base.is_empty()).then(|| self.window(base, shift.into(), chunk.len()));
        let join = if self.width == 2 { narrow::join } else { wide::join };
        chunk.copy_from_slice(&join(planes, base.as_deref())[self.lead.into()..][..chunk.len()]);
        Some(())
    }
}

/// Each loop is simple enough for the compiler to vectorise.
macro_rules! planes {
    ($module:ident, $element:ty, $signed:ty) => {
        mod $module {
            const WIDTH: usize = size_of::<$element>();

            fn change(elements: &mut [u8], base: &[u8], change: impl Fn($element, $element) -> $element) {
                for (own, base) in elements.as_chunks_mut::<WIDTH>().0.iter_mut().zip(base.as_chunks().0) {
                    *own = change(<$element>::from_le_bytes(*own), <$element>::from_le_bytes(*base))
                        .to_le_bytes();
                }
            }

            fn rotate(elements: &mut [u8], bits: u32) {
                for own in elements.as_chunks_mut::<WIDTH>().0 {
                    *own = <$element>::from_le_bytes(*own).rotate_left(bits).to_le_bytes();
                }
            }

            pub fn split(mut elements: Vec<u8>, base: Option<&[u8]>) -> Vec<u8> {
                match base {
                    // The sign goes last, so that the exponent begins a byte.
                    None => rotate(&mut elements, 1),
                    Some(base) => change(&mut elements, base, |own, base| {
                        let difference = own.wrapping_sub(base) as $signed;
                        (difference << 1 ^ difference >> (<$element>::BITS - 1)) as $element
                    }),
                }
                let mut planes = Vec::with_capacity(elements.len());
                for plane in 0..WIDTH {
                    let byte = |own: &[u8; WIDTH]| (<$element>::from_le_bytes(*own) >> (8 * plane)) as u8;
                    planes.extend(elements.as_chunks().0.iter().map(byte));
                }
                planes
            }

            pub fn join(planes: &[u8], base: Option<&[u8]>) -> Vec<u8> {
                let (mut elements, count) = (vec![0; planes.len()], planes.len() / WIDTH);
                for plane in 0..WIDTH {
                    for (own, &byte) in elements.as_chunks_mut().0.iter_mut().zip(&planes[plane * count..]) {
                        *own = (<$element>::from_le_bytes(*own) | <$element>::from(byte) << (8 * plane))
                            .to_le_bytes();
                    }
                }
                match base {
                    None => rotate(&mut elements, <$element>::BITS - 1),
                    Some(base) => change(&mut elements, base, |own, base| {
                        base.wrapping_add(own >> 1 ^ (own & 1).wrapping_neg())
                    }),
                }
                elements
            }
        }
    };
}

planes!(narrow, u16, i16);
planes!(wide, u32, i32);
