//! `Batch Size`: the most rows that are inserted at a time.

use crate::dialect::Field;
use crate::error::Result;
use crate::wire::{Batch, Rows};

pub struct SmallBatches<'a> {
    rows: Box<dyn Rows + 'a>,
    size: usize,
    /// A batch that was too large, and how much of it has been passed on.
    held: Batch,
    passed: usize,
}

impl<'a> SmallBatches<'a> {
    pub fn of(rows: Box<dyn Rows + 'a>, size: Option<usize>) -> Box<dyn Rows + 'a> {
        match size {
            Some(size) => Box::new(Self { rows, size, held: Batch::default(), passed: 0 }),
            None => rows,
        }
    }
}

impl Rows for SmallBatches<'_> {
    fn fields(&self) -> &[Field] {
        self.rows.fields()
    }

    fn is_packed(&self, field: usize) -> bool {
        self.rows.is_packed(field)
    }

    fn next_batch(&mut self, batch: &mut Batch) -> Result<bool> {
        if self.passed == self.held.len() {
            let more = self.rows.next_batch(batch)?;
            if batch.len() <= self.size {
                return Ok(more);
            }
            std::mem::swap(batch, &mut self.held);
            self.passed = 0;
        }
        batch.clear();
        let end = self.held.len().min(self.passed + self.size);
        (self.passed..end).for_each(|row| batch.push_tuple(self.held.tuple_mut(row)));
        self.passed = end;
        Ok(true)
    }
}
