//! Counts a load's rows for `dsgate.progress`.

use crate::dialect::Field;
use crate::error::Result;
use crate::pg::progress::{self, Amount};
use crate::wire::{Batch, Rows};

pub struct Metered<'a> {
    pub rows: Box<dyn Rows + 'a>,
    pub done: Amount,
}

impl Rows for Metered<'_> {
    fn fields(&self) -> &[Field] {
        self.rows.fields()
    }

    fn is_packed(&self, field: usize) -> bool {
        self.rows.is_packed(field)
    }

    fn next_batch(&mut self, batch: &mut Batch) -> Result<bool> {
        let more = self.rows.next_batch(batch)?;
        self.done.rows += batch.len() as u64;
        self.done.bytes += batch.byte_count() as u64;
        progress::advance(self.done);
        Ok(more)
    }
}
