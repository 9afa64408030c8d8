//! Reading a delta: two sizes, and then copies from the base and inserts.

use super::entry::read_number;

enum Step<'a> {
    Copy(std::ops::Range<usize>),
    Insert(&'a [u8]),
}

pub struct Delta<'a> {
    pub base_size: u64,
    pub size: u64,
    pub steps: &'a [u8],
}

fn next_step<'a>(steps: &mut &'a [u8]) -> Option<Step<'a>> {
    let code = *steps.split_off_first()?;
    if code < 0x80 {
        return steps.split_off(..usize::from(code)).filter(|_| code > 0).map(Step::Insert);
    }
    let mut fields = 0;
    for byte in (0..7).filter(|byte| code >> byte & 1 == 1) {
        fields |= usize::from(*steps.split_off_first()?) << (8 * byte);
    }
    let (start, length) = (fields & 0xFFFF_FFFF, fields >> 32);
    Some(Step::Copy(start..start + if length == 0 { 0x10000 } else { length }))
}

impl<'a> Delta<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let (base_size, size) = (read_number(&mut bytes, 0, 0)?, read_number(&mut bytes, 0, 0)?);
        Some(Self { base_size, size, steps: bytes })
    }

    /// Whether its steps keep within the base, and come to its size.
    pub fn is_sound(&self) -> bool {
        let (mut steps, mut made) = (self.steps, 0);
        while !steps.is_empty() {
            made += match next_step(&mut steps) {
                Some(Step::Copy(range)) if range.end as u64 <= self.base_size => range.len(),
                Some(Step::Insert(bytes)) => bytes.len(),
                _ => return false,
            };
        }
        made as u64 == self.size
    }

    pub fn apply(&self, base: &[u8]) -> Option<Vec<u8>> {
        let (mut steps, mut made) = (self.steps, Vec::with_capacity(self.size as usize));
        while !steps.is_empty() {
            let bytes = match next_step(&mut steps)? {
                Step::Copy(range) => base.get(range)?,
                Step::Insert(bytes) => bytes,
            };
            made.extend_from_slice(bytes.get(..).filter(|it| made.len() + it.len() <= self.size as usize)?);
        }
        Some(made).filter(|made| made.len() as u64 == self.size)
    }
}
