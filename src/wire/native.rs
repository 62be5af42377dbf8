//! The native transport: tuple data in the receiver's layout, with no per-value encoding.
//!
//! A packet is its rows and then their CRC-32. A row is a little-endian `u32` (the data's length,
//! shifted left by one, plus one if a NULL bitmap follows), that bitmap, and the data.

use std::num::NonZeroU8;

use super::batch::split_tuple;
use super::{Batch, Damaged, Reader, Storage, copy};

/// The function that serves this format. A new format gets a new name.
pub const EXPORT_FUNCTION: &str = "export_tuples_v1";

/// What the receiver's tuples may hold.
pub struct Layout {
    columns: Vec<Storage>,
    /// pglz is always there; lz4 is a build option.
    accepts_lz4: bool,
    variable_width: bool,
}

impl Layout {
    pub fn new(columns: Vec<Storage>, accepts_lz4: bool) -> Self {
        let variable_width = columns.iter().any(|column| column.length.is_none());
        Self { columns, accepts_lz4, variable_width }
    }

    /// Whether `data` is exactly these columns, with no TOAST pointer and no foreign compression.
    #[inline]
    fn holds(&self, present: &[u8], data: &[u8]) -> bool {
        let end = if present.is_empty() {
            self.columns.iter().try_fold(0, |at, column| self.end_of(column, data, at))
        } else {
            set_bits(present)
                .map_while(|index| self.columns.get(index))
                .try_fold(0, |at, column| self.end_of(column, data, at))
        };
        end == Some(data.len())
    }

    /// Where a column's value ends, if the one before it has ended `at`.
    #[inline(always)]
    fn end_of(&self, column: &Storage, data: &[u8], at: usize) -> Option<usize> {
        let mask = usize::from(column.align) - 1;
        let aligned = (at + mask) & !mask;
        if let Some(length) = column.length {
            return Some(aligned + usize::from(length));
        }
        match *data.get(at)? {
            first if first & 1 == 1 && first != 1 => Some(at + usize::from(first >> 1)),
            // Padding is zero, which is how PostgreSQL tells it from a short header.
            first if first == 0 || aligned == at => {
                Some(aligned + self.long_value_length(data.get(aligned..)?)?)
            }
            _ => None,
        }
    }

    fn long_value_length(&self, value: &[u8]) -> Option<usize> {
        let mut reader = Reader(value);
        let header = u32::from_le_bytes(reader.array().ok()?);
        let shortest = match header & 3 {
            0 => 4,
            2 if self.accepts_compression(u32::from_le_bytes(reader.array().ok()?) >> 30) => 8,
            _ => return None,
        };
        Some(header as usize >> 2).filter(|length| *length >= shortest)
    }

    /// `method` is a ToastCompressionId.
    fn accepts_compression(&self, method: u32) -> bool {
        method == 0 || method == 1 && self.accepts_lz4
    }

    /// Adds a heap tuple to `packet` if it may travel as it is.
    #[inline]
    pub fn pack(&self, tuple: &[u8], packet: &mut Vec<u8>) -> bool {
        let Some((present, data)) = split_tuple(tuple, self.columns.len()) else { return false };
        // The receiver checks each row in any case.
        if !self.accepts_lz4 && !self.holds(present, data) {
            return false;
        }
        packet.extend_from_slice(
            &((data.len() as u32) << 1 | u32::from(!present.is_empty())).to_le_bytes(),
        );
        if !present.is_empty() {
            packet.extend_from_slice(present);
        }
        packet.extend_from_slice(data);
        true
    }

    /// Decodes COPY rows that each hold one packet.
    pub fn decode(&self, chunk: &[u8], batch: &mut Batch) -> Result<(), Damaged> {
        let mut reader = Reader(chunk);
        while !reader.0.is_empty() {
            copy::expect_row(&mut reader, 1)?;
            self.unpack(copy::next_field(&mut reader)?.unwrap_or_default(), batch)?;
        }
        Ok(())
    }

    pub(super) fn unpack(&self, packet: &[u8], batch: &mut Batch) -> Result<(), Damaged> {
        let (rows, checksum) = packet.split_last_chunk().ok_or(Reader::CUT_SHORT)?;
        if crc32fast::hash(rows) != u32::from_le_bytes(*checksum) {
            return Err(Damaged("a checksum is wrong"));
        }
        let columns = self.columns.len();
        let mut reader = Reader(rows);
        while !reader.0.is_empty() {
            let word = u32::from_le_bytes(reader.array()?) as usize;
            let present = reader.bytes(if word & 1 == 1 { columns.div_ceil(8) } else { 0 })?;
            let data = reader.bytes(word >> 1)?;
            if !self.holds(present, data) {
                return Err(Damaged("a row does not fit its columns"));
            }
            let start = batch.begin_row(columns);
            batch.put(data);
            batch.end_row(start, columns, present, self.variable_width);
        }
        Ok(())
    }
}

/// The places of a bitmap's ones, in order.
#[inline]
fn set_bits(bitmap: &[u8]) -> impl Iterator<Item = usize> {
    bitmap.iter().enumerate().flat_map(|(byte, bits)| {
        let rests = std::iter::successors(NonZeroU8::new(*bits), |rest| {
            NonZeroU8::new(rest.get() & (rest.get() - 1))
        });
        rests.map(move |rest| byte * 8 + rest.trailing_zeros() as usize)
    })
}

/// Ends a packet.
pub fn seal(packet: &mut Vec<u8>) {
    let checksum = crc32fast::hash(packet);
    packet.extend_from_slice(&checksum.to_le_bytes());
}
