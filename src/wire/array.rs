//! Arrays, from their binary form to their stored form.

use super::copy::{Codec, in_range, next_field};
use super::{Batch, Damaged, Reader};

const MOST_DIMENSIONS: usize = 6;
/// From the start of the value: its length, then three words.
const FIXED_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    pub oid: u32,
    pub codec: Codec,
}

pub fn decode(field: &[u8], element: &Element, batch: &mut Batch) -> Result<(), Damaged> {
    let mut reader = Reader(field);
    let mut word = || reader.array().map(u32::from_be_bytes);
    let (dimensions, has_null, oid) = (word()? as usize, word()?, word()?);
    in_range(dimensions <= MOST_DIMENSIONS && has_null <= 1 && oid == element.oid)?;
    let (mut lengths, mut lower_bounds) = ([0; MOST_DIMENSIONS], [0; MOST_DIMENSIONS]);
    let mut count = usize::from(dimensions > 0);
    for (length, lower) in lengths.iter_mut().zip(&mut lower_bounds).take(dimensions) {
        (*length, *lower) = (word()? as i32, word()? as i32);
        count = count.saturating_mul(*length as usize);
        in_range(*length >= 0 && lower.checked_add(*length).is_some())?;
    }
    in_range(count <= reader.0.len() / 4)?;

    let dimensions = if count == 0 { 0 } else { dimensions };
    let bitmap_at = FIXED_BYTES + 8 * dimensions;
    let bitmap_bytes = if has_null == 1 { count.div_ceil(8) } else { 0 };
    let data_at = (bitmap_at + bitmap_bytes).next_multiple_of(8);
    let align = element.codec.align();

    batch.put_nested(align.max(4), |batch, start| {
        // An offset of zero says that there is no bitmap.
        let header =
            [dimensions as i32, if bitmap_bytes > 0 { data_at as i32 } else { 0 }, oid as i32];
        for word in header.iter().chain(&lengths[..dimensions]).chain(&lower_bounds[..dimensions]) {
            batch.put(&word.to_le_bytes());
        }
        batch.put_zeros(data_at - bitmap_at);
        for index in 0..count {
            let Some(value) = next_field(&mut reader)? else {
                in_range(bitmap_bytes > 0)?;
                continue;
            };
            if bitmap_bytes > 0 {
                batch.bytes_mut()[start + bitmap_at + index / 8] |= 1 << (index % 8);
            }
            element.codec.decode(value, batch)?;
            batch.align(align);
        }
        in_range(reader.0.is_empty())
    })
}
