//! The masks of one table.

use crate::dialect::{Fragment, TableName, list};
use crate::error::{Error, Origin, Result, SqlState};
use crate::gate::structure::{Column, ColumnPair};

#[derive(Clone, Debug)]
pub struct Mask {
    /// The target's exact name for it.
    pub column: String,
    pub expression: Fragment,
}

impl Mask {
    /// The mask does not compile, which is this side's fault wherever it was found.
    pub fn is_broken(&self, table: &TableName, error: Error) -> Error {
        if error.state.is_operational() {
            return error;
        }
        let mut error = error
            .about(format!("anonymisation rule for {table}.{}", self.column))
            .blame(Origin::Local);
        error.hint.get_or_insert_with(|| {
            "A mask is one expression that gives one value from the columns of one row.".into()
        });
        error
    }
}

#[derive(Clone, Debug, Default)]
pub struct Masks(Vec<Mask>);

impl Masks {
    pub fn new(masks: Vec<Mask>) -> Self {
        Self(masks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mask> {
        self.0.iter()
    }

    pub fn get(&self, column: &str) -> Option<&Fragment> {
        self.0.iter().find(|mask| mask.column == column).map(|mask| &mask.expression)
    }

    pub fn columns(&self) -> Vec<String> {
        self.0.iter().map(|mask| mask.column.clone()).collect()
    }

    /// Without the masks of columns that the load leaves to their defaults.
    pub fn of_columns(&self, loaded: &[&str]) -> Self {
        Self(self.0.iter().filter(|mask| loaded.contains(&mask.column.as_str())).cloned().collect())
    }

    /// Makes safe an error that arose while raw values were being read or masked.
    pub fn conceal(&self, error: Error) -> Error {
        if self.is_empty() {
            error
        } else if error.state.is_operational() {
            error.without_values()
        } else {
            error.without_values().about(format!("while masking {}", list(self.columns())))
        }
    }

    /// A column that production computes from a ruled one would carry its raw value across.
    pub fn refuse_derived(
        &self,
        table: &TableName,
        loaded: &[&ColumnPair],
        production: &[Column],
    ) -> Result<()> {
        let is_ruled = |number: &i16| {
            let input = production.iter().find(|column| column.number == *number);
            input.is_some_and(|input| {
                self.0.iter().any(|mask| crate::dialect::same_name(&mask.column, &input.name))
            })
        };
        let leaks = |pair: &&&ColumnPair| {
            self.get(&pair.target.name).is_none()
                && pair.production.generated_from.iter().flatten().any(is_ruled)
        };
        match loaded.iter().find(leaks) {
            None => Ok(()),
            Some(pair) => Err(Error::new(
                SqlState::NOT_IN_PREREQUISITE_STATE,
                format!(
                    "column \"{}\" of {table} would carry the raw value of a ruled column",
                    pair.target.name
                ),
            )
            .with_detail(
                "Production generates it from a ruled column, but here it is an ordinary column.",
            )
            .with_hint("Give it a rule of its own, or make it a generated column here too.")),
        }
    }
}
