//! Transforms as they are written, in an action's `transforms` and in stored rules.

use serde_json::Value;

use super::json::Node;
use super::text_of;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Extract,
    Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnPolicy {
    /// Columns that no rule reads or sets pass through.
    Implied,
    Specified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Copy,
    Remove,
    Const,
    Trim,
    Substr,
    Left,
    Bleft,
    IsNull,
    IsEmpty,
    IsBlank,
    ValueMap,
    Lookup,
    Multiply,
    Math,
    Variable,
    Parameter,
    Sql,
}

const COLUMN_TYPES: [(&str, ColumnType); 17] = [
    ("copy", ColumnType::Copy),
    ("remove", ColumnType::Remove),
    ("const", ColumnType::Const),
    ("trim", ColumnType::Trim),
    ("substr", ColumnType::Substr),
    ("left", ColumnType::Left),
    ("bleft", ColumnType::Bleft),
    ("isNull", ColumnType::IsNull),
    ("isEmpty", ColumnType::IsEmpty),
    ("isBlank", ColumnType::IsBlank),
    ("valueMap", ColumnType::ValueMap),
    ("lookup", ColumnType::Lookup),
    ("multiply", ColumnType::Multiply),
    ("math", ColumnType::Math),
    ("variable", ColumnType::Variable),
    ("parameter", ColumnType::Parameter),
    ("sql", ColumnType::Sql),
];

#[derive(Clone, Debug)]
pub struct WrittenColumn {
    /// Where it stands, for errors.
    pub path: String,
    pub target: String,
    pub source: Option<String>,
    pub column_type: ColumnType,
    pub expression: Option<String>,
}

#[derive(Clone, Debug)]
pub struct WrittenTransform {
    pub path: String,
    pub point: Point,
    pub policy: ColumnPolicy,
    /// The table's new name.
    pub target_table: Option<String>,
    pub columns: Vec<WrittenColumn>,
}

impl WrittenTransform {
    /// Reads a stored rule's definition. `path` names it in errors.
    pub fn stored(definition: &Value, path: &str) -> Result<Self> {
        Self::read(&Node { value: definition, path: path.into() }).map_err(|mut error| {
            error.message = error.message.replacen("invalid action: ", "invalid ", 1);
            error
        })
    }

    pub(super) fn read_all(node: &Node<'_>) -> Result<Vec<Self>> {
        node.items()?.iter().map(Self::read).collect()
    }

    fn read(node: &Node<'_>) -> Result<Self> {
        let object = node.object(&["point", "columnPolicy", "targetTable", "columns"])?;
        let points = [("extract", Point::Extract), ("load", Point::Load)];
        let policies = [("implied", ColumnPolicy::Implied), ("specified", ColumnPolicy::Specified)];
        let columns = |node: &Node<'_>| node.items()?.iter().map(column).collect();
        Ok(Self {
            path: node.path.clone(),
            point: object.get("point", |node| node.choice(&points))?.unwrap_or(Point::Load),
            policy: object
                .get("columnPolicy", |node| node.choice(&policies))?
                .unwrap_or(ColumnPolicy::Implied),
            target_table: text_of(&object, "targetTable")?,
            columns: object.get("columns", columns)?.unwrap_or_default(),
        })
    }
}

fn column(node: &Node<'_>) -> Result<WrittenColumn> {
    let object = node.object(&["target", "source", "type", "expression"])?;
    let source = text_of(&object, "source")?;
    let target = text_of(&object, "target")?.or_else(|| source.clone()).ok_or_else(|| {
        node.invalid("names no column", "Write it like {\"target\": \"name\", \"type\": \"trim\"}.")
    })?;
    // Spaces count in a constant.
    let expression = object.get("expression", |node| match node.value {
        Value::Number(_) | Value::Bool(_) => node.exact_scalar(),
        _ => node.text().map(str::to_owned),
    })?;
    let column_type =
        object.get("type", |node| node.choice(&COLUMN_TYPES))?.unwrap_or(ColumnType::Copy);
    let takes_none =
        matches!(column_type, ColumnType::Copy | ColumnType::Remove | ColumnType::Trim);
    if takes_none && expression.as_ref().is_some_and(|text| !text.trim().is_empty()) {
        return Err(node.invalid(
            "has an expression, but no type that uses one",
            "Add \"type\": \"sql\" for an SQL expression, or \"const\" for a value.",
        ));
    }
    Ok(WrittenColumn { path: node.path.clone(), target, source, column_type, expression })
}
