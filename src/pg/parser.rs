//! Checks that a user's SQL is one expression or one query, so that it cannot leave its parentheses.

use pgrx::pg_sys::{self, NodeTag, RawParseMode};

use super::session::with_settings;
use super::{catch, list, text};
use crate::dialect::Fragment;
use crate::error::{Error, Result, SqlState};

/// The statement, if `sql` is exactly one SELECT.
fn parse_select(
    sql: *const std::ffi::c_char,
    mode: RawParseMode::Type,
) -> Result<Option<(pg_sys::RawStmt, pg_sys::SelectStmt)>> {
    // The other side reads it under this setting.
    with_settings(&[("standard_conforming_strings", "on")], || {
        // SAFETY: the parser gives a list of RawStmt, and the tag is checked before the cast.
        catch(|| unsafe {
            Ok(match list::pointers::<pg_sys::RawStmt>(pg_sys::raw_parser(sql, mode))[..] {
                [raw] if (*(*raw).stmt).type_ == NodeTag::T_SelectStmt => {
                    Some((*raw, *(*raw).stmt.cast()))
                }
                _ => None,
            })
        })
    })
}

fn hinted(mut error: Error, what: &str, hint: &str) -> Error {
    error.context = None;
    error.about(what).with_hint(hint)
}

/// `what` names the text in errors.
pub fn expression(sql: &str, what: &str) -> Result<Fragment> {
    let fail = |error| hinted(error, what, "Write one SQL expression over the table's columns.");
    let sql = sql.trim().trim_end_matches(';');
    // This mode reads all that may follow the word SELECT, so its parentheses are balanced.
    let parsed =
        parse_select(text::to_server(sql), RawParseMode::RAW_PARSE_PLPGSQL_EXPR).map_err(fail)?;
    let targets = parsed.map_or(0, |(_, select)| {
        // SAFETY: a SELECT's target list holds ResTarget nodes.
        unsafe { list::pointers::<pg_sys::ResTarget>(select.targetList) }.len()
    });
    if targets != 1 {
        return Err(fail(Error::new(
            SqlState::SYNTAX_ERROR,
            format!("found {targets} expressions instead of one"),
        )));
    }
    // In parentheses, an alias or a FROM clause no longer parses.
    let fragment = Fragment::checked(sql);
    parse_select(text::to_server(&fragment.sql()), RawParseMode::RAW_PARSE_PLPGSQL_EXPR)
        .map_err(fail)?;
    Ok(fragment)
}

/// Drops a closing semicolon. `what` names the text in errors.
pub fn query(sql: &str, what: &str) -> Result<Fragment> {
    let fail = |error| hinted(error, what, "Write one SELECT statement.");
    let source = text::to_server(sql);
    match parse_select(source, RawParseMode::RAW_PARSE_DEFAULT).map_err(fail)? {
        Some((raw, select)) if select.intoClause.is_null() => {
            // SAFETY: the statement lies within `source`, our own copy. Length 0 means the rest.
            let statement = unsafe {
                let start = source.add(raw.stmt_location as usize);
                if raw.stmt_len > 0 {
                    start.add(raw.stmt_len as usize).write(0);
                }
                text::optional(start)
            };
            Ok(Fragment::checked(statement.unwrap_or_default()))
        }
        _ => Err(fail(Error::new(SqlState::SYNTAX_ERROR, "this is not exactly one SELECT"))),
    }
}
