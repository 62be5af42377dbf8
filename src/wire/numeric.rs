//! numeric, from its binary form to its stored form. Digits are base 10,000 in both.

use super::copy::in_range;
use super::{Batch, Damaged, Reader};

const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITIES: [u16; 2] = [0xd000, 0xf000];
const LARGEST_SCALE: u16 = 0x3fff;

// The two-byte header, for values whose scale and weight are small.
const SHORT: u16 = 0x8000;
const SHORT_NEGATIVE: u16 = 0x2000;
const SHORT_SCALE_SHIFT: u16 = 7;
const SHORT_WEIGHT_MASK: u16 = 0x7f;

/// What `numeric(precision, scale)` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub(super) whole_digits: i32,
    pub(super) scale: i32,
}

impl Limit {
    pub fn of(modifier: i32) -> Option<Self> {
        let packed = modifier.checked_sub(4).filter(|packed| *packed >= 0)?;
        // The scale is 11 bits, signed.
        let scale = ((packed & 0x7ff) ^ 0x400) - 0x400;
        Some(Self { whole_digits: (packed >> 16) - scale, scale })
    }
}

#[inline]
pub fn decode(field: &[u8], limit: Option<Limit>, batch: &mut Batch) -> Result<(), Damaged> {
    let mut reader = Reader(field);
    let header: [u8; 8] = reader.array()?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let (count, weight, sign, scale) = (usize::from(word(0)), word(2) as i16, word(4), word(6));
    let (digits, []) = reader.0.as_chunks::<2>() else { return Err(Reader::CUT_SHORT) };
    in_range(digits.len() == count)?;

    if sign != POSITIVE && sign != NEGATIVE {
        in_range(sign == NAN || INFINITIES.contains(&sign) && limit.is_none())?;
        batch.put_length(2);
        batch.put(&sign.to_le_bytes());
        return Ok(());
    }
    in_range(
        scale <= LARGEST_SCALE && limit.is_none_or(|limit| i32::from(scale) == limit.scale.max(0)),
    )?;
    if let (Some(first), Some(last)) = (digits.first(), digits.last()) {
        // A server sends no zero at either end, and no digit that the scale hides.
        let (first, weight) = (u16::from_be_bytes(*first), i32::from(weight));
        in_range(
            first != 0 && *last != [0, 0] && (count as i32 - weight - 1) * 4 < i32::from(scale) + 4,
        )?;
        in_range(
            limit.is_none_or(|limit| weight * 4 + (first.ilog10() as i32) < limit.whole_digits),
        )?;
    } else {
        in_range(weight == 0 && sign == POSITIVE)?;
    }

    if scale < 64 && (-64..64).contains(&weight) {
        let negative = if sign == NEGATIVE { SHORT_NEGATIVE } else { 0 };
        batch.put_length(2 + 2 * count);
        batch.put(
            &(SHORT | negative | scale << SHORT_SCALE_SHIFT | weight as u16 & SHORT_WEIGHT_MASK)
                .to_le_bytes(),
        );
    } else {
        batch.put_length(4 + 2 * count);
        batch.put(&(sign | scale).to_le_bytes());
        batch.put(&weight.to_le_bytes());
    }
    for digit in digits {
        let digit = u16::from_be_bytes(*digit);
        in_range(digit < 10_000)?;
        batch.put(&digit.to_le_bytes());
    }
    Ok(())
}
