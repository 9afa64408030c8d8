//! The head of a pack's entry.

use crate::types::id::{HashKind, Id, Kind};

pub const PACK_HEAD_BYTES: u64 = 12;
pub const MAX_HEAD_BYTES: usize = 10 + 32;
const OFFSET_DELTA: u8 = 6;
const REFERENCE_DELTA: u8 = 7;

#[derive(Clone, Copy)]
pub enum Form {
    Whole(Kind),
    /// A delta of the entry that begins so many bytes earlier.
    Behind(u64),
    DeltaOf(Id),
}

/// Seven bits a byte, the lowest first, after the `shift` bits of `number`.
pub fn read_number(bytes: &mut &[u8], mut number: u64, mut shift: u32) -> Option<u64> {
    loop {
        let byte = *bytes.split_off_first()?;
        let bits = u64::from(byte & 0x7F);
        number |= bits.checked_shl(shift).filter(|shifted| shifted >> shift == bits)?;
        shift += 7;
        if byte < 0x80 {
            return Some(number);
        }
    }
}

pub fn write_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// The highest bits first, in a form with one spelling for each number.
pub fn read_distance(bytes: &mut &[u8]) -> Option<u64> {
    let mut distance = 0_u64;
    loop {
        let byte = *bytes.split_off_first()?;
        distance |= u64::from(byte & 0x7F);
        if byte < 0x80 {
            return Some(distance);
        }
        distance = distance.checked_add(1)?.checked_mul(0x80)?;
    }
}

/// With the size that its stream inflates to.
pub fn read_head(hash: HashKind, bytes: &mut &[u8]) -> Option<(Form, u64)> {
    let first = *bytes.split_off_first()?;
    let size = if first < 0x80 { (first & 15).into() } else { read_number(bytes, (first & 15).into(), 4)? };
    let form = match first >> 4 & 7 {
        OFFSET_DELTA => Form::Behind(read_distance(bytes)?),
        REFERENCE_DELTA => Form::DeltaOf(Id::read(hash, bytes.split_off(..hash.bytes())?)?),
        number => Form::Whole(Kind::ALL.into_iter().find(|&kind| kind as u8 == number)?),
    };
    Some((form, size))
}

pub fn head(form: Form, size: u64) -> Vec<u8> {
    let number = match form {
        Form::Whole(kind) => kind as u8,
        Form::Behind(_) => OFFSET_DELTA,
        Form::DeltaOf(_) => REFERENCE_DELTA,
    };
    let mut head = vec![u8::from(size > 15) << 7 | number << 4 | (size & 15) as u8];
    if size > 15 {
        write_number(&mut head, size >> 4);
    }
    match form {
        Form::Whole(_) => {}
        Form::DeltaOf(id) => head.extend(id.as_bytes()),
        Form::Behind(mut distance) => {
            let start = head.len();
            head.push(distance as u8 & 0x7F);
            while distance >= 0x80 {
                distance = (distance >> 7) - 1;
                head.insert(start, distance as u8 | 0x80);
            }
        }
    }
    head
}
