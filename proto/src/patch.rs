//! Patches: bytes told as ranges of a base object and compressed literals.
//!
//! A patch is a run of records. Each begins with a kind byte and two little-endian 64-bit numbers:
//!
//! | Kind | First number | Second number | Then |
//! |---|---|---|---|
//! | 0, a copy | Its offset in the base | Its size | |
//! | 1, raw bytes | Their size | The same | The bytes |
//! | 2, one zstd frame | Its size when decoded | The frame's size | The frame |
//! | 3, a stored chunk | Its size | The size of what follows | Its id, its codec in a byte, and its body |

use std::ops::Range;

use crate::{ChunkId, Codec, cut::MAX_CHUNK_BYTES};

/// Of an answer that is a patch where the object's bytes were asked for.
pub const MEDIA_TYPE: &str = "application/vnd.quern.patch";
/// In such an answer, the size of the object.
pub const SIZE_HEADER: &str = "quern-size";

/// The most that one literal holds, and the most that its frame takes.
pub const MAX_LITERAL_BYTES: usize = 1 << 20;
const HEAD_BYTES: usize = 17;
const COPY: u8 = 0;
const RAW: u8 = 1;
const ZSTD: u8 = 2;
const CHUNK: u8 = 3;
/// A chunk's id and its codec.
const CHUNK_HEAD_BYTES: usize = 33;
/// The fastest of the ordinary levels, since a literal is compressed anew for every transfer.
const ZSTD_LEVEL: i32 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    Copy(Range<u64>),
    Literal(Vec<u8>),
    Delta(Delta),
}

/// A stored chunk whose codec is not a standard one, and which may need bases. Nothing is checked yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delta {
    pub size: usize,
    pub codec: Codec,
    pub body: Vec<u8>,
}

/// Bytes that are not a patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the patch {0}")]
pub struct PatchError(&'static str);

fn write_head(kind: u8, first: u64, second: u64, patch: &mut Vec<u8>) {
    patch.push(kind);
    patch.extend(first.to_le_bytes());
    patch.extend(second.to_le_bytes());
}

/// Appends a reference to this range of the base, unless it is empty.
pub fn write_copy(range: Range<u64>, patch: &mut Vec<u8>) {
    if !range.is_empty() {
        write_head(COPY, range.start, range.end - range.start, patch);
    }
}

/// Appends any number of bytes, compressed where that makes them smaller.
pub fn write_literal(bytes: &[u8], patch: &mut Vec<u8>) {
    for part in bytes.chunks(MAX_LITERAL_BYTES) {
        let frame = zstd::bulk::compress(part, ZSTD_LEVEL).ok().filter(|frame| frame.len() < part.len());
        let (kind, body) = frame.as_deref().map_or((RAW, part), |frame| (ZSTD, frame));
        write_head(kind, part.len() as u64, body.len() as u64, patch);
        patch.extend(body);
    }
}

/// Appends a chunk as it is stored.
pub fn write_chunk(id: ChunkId, size: u32, codec: Codec, body: &[u8], patch: &mut Vec<u8>) {
    write_head(CHUNK, size.into(), (CHUNK_HEAD_BYTES + body.len()) as u64, patch);
    patch.extend(id.as_bytes());
    patch.push(codec as u8);
    patch.extend(body);
}

/// `None` unless `chunk` is filled with bytes that have the record's id.
fn decode_chunk(record: &[u8], chunk: &mut [u8]) -> Option<()> {
    let (id, rest) = record.split_first_chunk()?;
    let (&codec, body) = rest.split_first()?;
    Codec::STANDARD.get(usize::from(codec))?.decode(body, &[], chunk).ok()?;
    (ChunkId::of(chunk) == ChunkId::from_bytes(*id)).then_some(())
}

/// A record that has all arrived, and is not decoded yet.
enum Found<'a> {
    Copy(Range<u64>),
    Literal { kind: u8, size: usize, body: &'a [u8] },
}

impl<'a> Found<'a> {
    /// The first record, and its length.
    fn first(bytes: &'a [u8]) -> Result<Option<(Self, usize)>, PatchError> {
        let Some((head, rest)) = bytes.split_first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        let number = |start: usize| u64::from_le_bytes(std::array::from_fn(|index| head[start + index]));
        let (kind, first, second) = (head[0], number(1), number(9));
        if kind == COPY {
            let end = first.checked_add(second).filter(|_| second > 0);
            let end = end.ok_or(PatchError("has a copy that is empty or ends past 2^64"))?;
            return Ok(Some((Self::Copy(first..end), HEAD_BYTES)));
        } else if kind > CHUNK {
            return Err(PatchError("has a record of an unknown kind"));
        } else if first == 0 || first.max(second) > MAX_LITERAL_BYTES as u64 {
            return Err(PatchError("has a literal that is empty or over 1 MiB"));
        }
        let literal =
            |body: &'a [u8]| (Self::Literal { kind, size: first as usize, body }, HEAD_BYTES + body.len());
        Ok(rest.get(..second as usize).map(literal))
    }

    fn decode(self) -> Result<Record, PatchError> {
        let (kind, mut bytes, body) = match self {
            Self::Copy(range) => return Ok(Record::Copy(range)),
            Self::Literal { kind: CHUNK, size, body }
                if let Some([codec, body @ ..]) = body.get(CHUNK_HEAD_BYTES - 1..)
                    && let Some(&codec) = Codec::ALL.get(usize::from(*codec))
                    && !Codec::STANDARD.contains(&codec)
                    && size <= MAX_CHUNK_BYTES =>
            {
                return Ok(Record::Delta(Delta { size, codec, body: body.to_vec() }));
            }
            Self::Literal { kind, size, body } => (kind, vec![0; size], body),
        };
        let undecodable = |_| PatchError("has a literal that does not decode");
        match kind {
            RAW => Codec::Raw.decode(body, &[], &mut bytes).map_err(undecodable)?,
            ZSTD => Codec::Zstd.decode(body, &[], &mut bytes).map_err(undecodable)?,
            _ => {
                decode_chunk(body, &mut bytes).ok_or(PatchError("has a chunk that does not match its id"))?
            }
        }
        Ok(Record::Literal(bytes))
    }
}

/// Finds the records of a patch that arrives in pieces of any size.
#[derive(Default)]
pub struct Parser {
    buffer: Vec<u8>,
    parsed_bytes: usize,
}

impl Parser {
    pub fn push(&mut self, piece: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.parsed_bytes));
        self.buffer.extend(piece);
    }

    /// `None` until more has been pushed. A stored chunk is checked against its id, and given as a literal.
    pub fn next_record(&mut self) -> Result<Option<Record>, PatchError> {
        let Some((found, length)) = Found::first(&self.buffer[self.parsed_bytes..])? else { return Ok(None) };
        let record = found.decode()?;
        self.parsed_bytes += length;
        Ok(Some(record))
    }

    /// Takes out the next whole records, about a MiB of literals at most, for another thread to decode.
    pub fn split_off(&mut self) -> Result<Option<Self>, PatchError> {
        let (start, mut decoded_bytes) = (self.parsed_bytes, 0);
        while decoded_bytes < MAX_LITERAL_BYTES
            && let Some((found, length)) = Found::first(&self.buffer[self.parsed_bytes..])?
        {
            decoded_bytes += if let Found::Literal { size, .. } = found { size } else { length };
            self.parsed_bytes += length;
        }
        let records = &self.buffer[start..self.parsed_bytes];
        Ok((!records.is_empty()).then(|| Self { buffer: records.to_vec(), parsed_bytes: 0 }))
    }

    /// Checks that the patch may end here.
    pub fn finish(&self) -> Result<(), PatchError> {
        if self.parsed_bytes == self.buffer.len() { Ok(()) } else { Err(PatchError("ends inside a record")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(patch: &[u8], piece_bytes: usize) -> Result<Vec<Record>, PatchError> {
        let (mut parser, mut records) = (Parser::default(), Vec::new());
        for piece in patch.chunks(piece_bytes) {
            parser.push(piece);
            while let Some(record) = parser.next_record()? {
                records.push(record);
            }
        }
        parser.finish().map(|()| records)
    }

    #[test]
    fn records_come_back_however_the_patch_arrives() {
        let (noise, zeros) = (crate::cut::vector::bytes()[..5000].to_vec(), vec![0; MAX_LITERAL_BYTES + 1]);
        let mut patch = Vec::new();
        write_copy(7..9, &mut patch);
        write_copy(9..9, &mut patch);
        write_literal(&noise, &mut patch);
        write_literal(&zeros, &mut patch);
        assert!(patch.len() < noise.len() + 200);
        let literals = [noise, zeros[1..].to_vec(), vec![0]].map(Record::Literal);
        for piece_bytes in [1, 16, 17, patch.len()] {
            assert!(parse(&patch, piece_bytes).unwrap() == [&[Record::Copy(7..9)], &literals[..]].concat());
        }
    }

    #[test]
    fn a_stored_chunk_of_any_codec_comes_back_and_never_as_other_bytes() {
        let chunk = crate::cut::vector::bytes()[..500].repeat(4);
        let (block, frame) = (lz4::block::compress(&chunk, None, false), zstd::bulk::compress(&chunk, 3));
        let (mut rng, whole) = (fastrand::Rng::with_seed(1), vec![Record::Literal(chunk.clone())]);
        for (codec, body) in Codec::STANDARD.into_iter().zip([chunk.clone(), block.unwrap(), frame.unwrap()])
        {
            let mut patch = Vec::new();
            write_chunk(ChunkId::of(&chunk), chunk.len() as u32, codec, &body, &mut patch);
            assert_eq!(parse(&patch, 7).as_ref(), Ok(&whole));
            for index in 1..patch.len() {
                let mut damaged = patch.clone();
                damaged[index] ^= rng.u8(1..);
                assert!(
                    parse(&damaged, usize::MAX)
                        .ok()
                        .is_none_or(|it| it == whole || matches!(it[..], [Record::Delta(_)])),
                    "{codec:?} {index}"
                );
            }
        }
    }

    #[test]
    fn a_split_is_bounded_by_what_it_decodes_to() {
        let (mut patch, mut parser) = (Vec::new(), Parser::default());
        write_literal(&vec![0; 3 * MAX_LITERAL_BYTES], &mut patch);
        parser.push(&patch);
        let splits = Vec::from_iter(std::iter::from_fn(|| parser.split_off().unwrap()));
        assert_eq!((splits.len(), parser.finish()), (3, Ok(())));
    }

    #[test]
    fn malformed_records_are_refused() {
        for (kind, first, second, cause) in [
            (4, 1, 1, "unknown kind"),
            (CHUNK, 1, 1, "does not match"),
            (COPY, 0, 0, "empty"),
            (COPY, u64::MAX, 1, "2^64"),
            (RAW, u64::MAX, 1, "over 1 MiB"),
            (RAW, 1, u64::MAX, "over 1 MiB"),
            (RAW, 2, 1, "does not decode"),
            (ZSTD, 1, 1, "does not decode"),
            (RAW, 2, 2, "ends inside"),
        ] {
            let mut patch = Vec::new();
            write_head(kind, first, second, &mut patch);
            patch.push(0);
            assert!(parse(&patch, 100).unwrap_err().to_string().contains(cause), "{kind} {first} {second}");
        }
    }
}
