//! One import from action to answer. `plan` and `run` take the same way, and only `run` acts.

mod answer;
mod original;
mod stage;

use std::time::Instant;

pub use answer::Answer;

use crate::action::{Action, Command, DataObject, ObjectType};
use crate::catalog::connections;
use crate::catalog::rules::RuleBook;
use crate::catalog::runs::{self, Run};
use crate::catalog::settings::Settings;
use crate::catalog::tables::Table;
use crate::connection::{Connection, Driver};
use crate::dialect::Fragment;
use crate::error::{Error, Result, SqlState};
use crate::gate::{self, LocalFacts, Stop};
use crate::modules::Module;
use crate::pg::{parser, session};
use crate::pipeline::Masks;
use crate::remote::postgres::Session;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Plan,
    Run,
}

pub fn plan(action: &Action) -> Result<Answer> {
    session::with_own_memory(|| Import::resolve(action, Intent::Plan)?.decide())
}

pub fn run(action: &Action) -> Result<Answer> {
    let started = Instant::now();
    let loads = action.command == Command::Run;
    if loads {
        session::require_read_write(c"dsgate.run");
    }
    session::with_own_memory(|| {
        let import = Import::resolve(action, Intent::Run)?;
        let mut answer = import.decide()?;
        let facts = answer.run.get_or_insert_default();
        facts.duration_ms = started.elapsed().as_millis() as u64;
        if loads {
            facts.run_id = Some(runs::record(&Run {
                duration: started.elapsed(),
                target: import.targets.first().map(|(table, _)| table.name.to_string()),
                route: answer.route,
                reason: answer.reason,
                rows_processed: facts.rows_processed,
                anonymized_columns: &answer.anonymized_columns,
                message: &answer.message,
            })?);
        }
        Ok(answer)
    })
}

/// An action whose names have all been found in this database.
struct Import<'a> {
    action: &'a Action,
    intent: Intent,
    settings: Settings,
    module: Module,
    source_object_type: Option<ObjectType>,
    source_connections: Vec<Option<Connection>>,
    target_connection: Option<Connection>,
    /// The table targets, each with the masks that its rows need.
    targets: Vec<(Table, Masks)>,
    stage_filter: Option<Fragment>,
}

impl<'a> Import<'a> {
    fn resolve(action: &'a Action, intent: Intent) -> Result<Self> {
        let settings = Settings::read()?;
        let module = Module::find(&action.module_class)?;
        let source_object_type = action.source_object_type.or(module.source_object_type);
        let source_connections = action.sources.iter().map(connection_of).collect::<Result<_>>()?;

        // A module without a source object type reads what is here already, and so is masked already.
        let masks = source_object_type.is_some()
            && action.command == Command::Run
            && (action.anonymize || settings.anonymize);
        let rules = masks.then(RuleBook::read).transpose()?;
        // Any other module may well make its own target, or have it elsewhere.
        let needs_targets = source_object_type.is_some() || !module.writes_by_itself()?;
        let (mut targets, mut target_connection) = (Vec::new(), None);
        for target in action.table_targets().filter(|_| needs_targets) {
            target_connection = connection_of(target)?;
            target_connection
                .as_ref()
                .map(require_this_database)
                .transpose()
                .map_err(|error| error.about(format!("{}.connection", target.path)))?;
            let table = Table::target(target.required_table()?)
                .map_err(|error| error.about(format!("{}.name", target.path)))?;
            let masks = rules.as_ref().map(|rules| rules.masks_for(&table)).transpose()?;
            targets.push((table, masks.unwrap_or_default()));
        }
        let stage_filter = action
            .stage_where
            .as_ref()
            .map(|filter| parser::expression(filter, "$.stageWhere"))
            .transpose()?;
        Ok(Self {
            action,
            intent,
            settings,
            module,
            source_object_type,
            source_connections,
            target_connection,
            targets,
            stage_filter,
        })
    }

    fn facts(&self) -> LocalFacts<'_> {
        LocalFacts {
            source_object_type: self.source_object_type,
            is_production: self.settings.production,
            source_connections: &self.source_connections,
            target_connection: self.target_connection.as_ref(),
        }
    }

    fn decide(&self) -> Result<Answer> {
        match gate::activate(self.action, &self.facts()) {
            Err(refusal) => self.original(refusal, None),
            Ok(production) => match self.stage(&production) {
                Ok(answer) => Ok(answer),
                Err(Stop::Refused(refusal)) => self.original(refusal, Some(&production)),
                Err(Stop::Failed(error)) => Err(error),
            },
        }
    }
}

fn connection_of(object: &DataObject) -> Result<Option<Connection>> {
    let found = object.connection.as_ref().map(connections::find).transpose();
    found.map_err(|error| error.about(format!("{}.connection", object.path)))
}

/// A target may name a connection, as datasqill's always do, if that leads here.
fn require_this_database(connection: &Connection) -> Result<()> {
    let leads_here = match connection.driver() {
        Driver::Local => true,
        Driver::Dummy => false,
        Driver::Postgres => {
            Session::to_source(connection, connections::login(connection)?)?.is_this_database()
        }
    };
    if leads_here {
        return Ok(());
    }
    Err(Error::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        format!("{} is not this database", connection.name),
    )
    .with_hint("Call dsgate in the target's database, or load a foreign table."))
}
