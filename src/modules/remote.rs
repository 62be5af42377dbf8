//! DsModRemote: one SELECT on the source connection, its columns mapped to the target by name.

use super::{Job, Outcome};
use crate::action::{self, DataObject, TRUNCATE_BEFORE};
use crate::catalog::{connections, tables};
use crate::connection::{Connection, Driver};
use crate::dialect::{Field, Fragment, TableName, ident, list};
use crate::error::{Error, Result, SqlState};
use crate::load::local::MapErrors;
use crate::load::{self, Mapping};
use crate::pg::parser;
use crate::pipeline::{Item, Select};
use crate::remote::Database;
use crate::remote::postgres::{RemoteTable, Session};

pub fn run(job: &Job<'_>) -> Result<Outcome> {
    job.action.allow_only_attributes(&[TRUNCATE_BEFORE])?;
    job.only_target()?;
    let [database] = job.source_databases else {
        return Err(action::invalid(
            &format!(
                "$.sources lie in {} databases, but DsModRemote reads exactly one",
                job.source_databases.len()
            ),
            "Name the connection that the code runs on, like \"sources\": [{\"connection\": 7}].",
        ));
    };
    let code = job.action.code.as_ref().map(|code| parser::query(code, "$.code")).transpose()?;
    match database.map(|connection| (connection, connection.driver())) {
        Some((connection, Driver::Postgres)) => from_database(job, connection, code.as_ref()),
        Some((connection, Driver::File | Driver::Http)) => Err(Error::new(
            SqlState::FEATURE_NOT_SUPPORTED,
            format!("DsModRemote cannot read {}", connection.name),
        )),
        Some((connection, Driver::Dummy)) => Err(Error::new(
            SqlState::NOT_IN_PREREQUISITE_STATE,
            format!(
                "the source {} is a dummy connection, so the original import cannot run",
                connection.name
            ),
        )
        .with_hint("dsgate.plan tells why production's copy was not used.")),
        None | Some((_, Driver::Local)) => job.load_local(&match code {
            Some(code) => code.text().to_owned(),
            None => {
                let source = only_source(job)?;
                let oid = tables::require(source.required_table()?)
                    .map_err(|error| error.about(&source.path))?;
                format!("SELECT * FROM {}", tables::Table::read(oid)?.name.sql())
            }
        }),
    }
}

/// The source whose columns are all read when there is no code.
fn only_source<'a>(job: &Job<'a>) -> Result<&'a DataObject> {
    match job.action.sources.as_slice() {
        [source] => Ok(source),
        _ => Err(action::invalid(
            "$.code is missing, and there is not exactly one source",
            "Give the SELECT to run on the source.",
        )),
    }
}

fn connect(source: &Connection) -> Result<Box<dyn Database>> {
    Ok(Box::new(Session::to_source(source, connections::login(source)?)?))
}

fn from_database(
    job: &Job<'_>,
    connection: &Connection,
    code: Option<&Fragment>,
) -> Result<Outcome> {
    let on_source = |error: Error| {
        if error.is_remote() { error.about(format!("source {}", connection.name)) } else { error }
    };
    let mut session = connect(connection).map_err(on_source)?;
    // Before the source is read, so that it is not kept waiting while this waits for a lock.
    let target = (!job.only_validates()).then(|| job.lock_target()).transpose()?;
    let table = target.as_ref().map_or(&job.only_target()?.0, |target| &target.table);

    let (mut select, whole_table) = match code {
        Some(code) => (select_of_code(&mut *session, job, code).map_err(on_source)?, None),
        None => {
            let source = open_source(&mut *session, only_source(job)?).map_err(on_source)?;
            let item = |column: &crate::gate::structure::Column| Item {
                sql: ident(&column.name),
                field: Field { name: column.name.clone(), data_type: column.base_type },
            };
            (
                Select {
                    items: source.columns.iter().map(item).collect(),
                    from: source.from.clone(),
                    filter: None,
                },
                Some(source),
            )
        }
    };
    // In the target's order, the tuples need no reshaping here.
    let mapping = Mapping::by_name(table, &select.fields())?;
    select.items = mapping
        .columns()
        .filter_map(|column| mapping.field_of(column))
        .map(|index| select.items[index].clone())
        .collect();

    let Some(target) = &target else {
        load::check_fields(table, &select.portable().fields())?;
        return Ok(Outcome { rows: Some(0), ..Outcome::default() });
    };
    let transport = session.transport()?;
    let rows = session.into_rows(select, whole_table.as_ref(), false).map_err(on_source)?;
    let outcome = job.load(target, Box::new(MapErrors(rows, on_source)))?;
    Ok(Outcome { transport: Some(transport), ..outcome })
}

fn open_source(session: &mut dyn Database, source: &DataObject) -> Result<RemoteTable> {
    let table = source.required_table()?;
    let name = TableName {
        schema: table.schema.clone().unwrap_or_else(|| "public".into()),
        name: table.name.clone(),
    };
    session.open_table(&name, false)?.ok_or_else(|| {
        Error::remote(
            SqlState::UNDEFINED_TABLE,
            format!("{}: table {name} does not exist", source.path),
        )
        .with_hint("Check the source's schema and name.")
    })
}

fn select_of_code(session: &mut dyn Database, job: &Job<'_>, code: &Fragment) -> Result<Select> {
    // A schema may be written as datasqill writes it, in upper case.
    let written =
        job.action.sources.iter().filter_map(|source| source.table.as_ref()?.schema.clone());
    let schemas: Vec<String> =
        written.flat_map(|schema| [schema.trim().to_lowercase(), schema]).collect();
    session.open_schemas(&schemas.iter().map(String::as_str).collect::<Vec<_>>())?;

    let fields = session.describe(code.text()).map_err(|error| match error.position {
        Some(position) => error.about(format!("$.code, at character {position}")),
        None => error,
    })?;
    // By position, because the result's names need be neither unique nor valid.
    let aliases: Vec<String> = (1..=fields.len()).map(|number| format!("c{number}")).collect();
    let from = format!(
        "{} AS q{}",
        code.sql(),
        if aliases.is_empty() { String::new() } else { format!("({})", list(&aliases)) }
    );
    Ok(Select {
        items: aliases.into_iter().zip(fields).map(|(sql, field)| Item { sql, field }).collect(),
        from,
        filter: None,
    })
}
