//! `check_setup`: what would stop the calling role's loads, and the SQL that mends it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::copy::Reading;
use super::plan::{Item, NOT_READABLE, Plan, Verdict};
use super::{OnMismatch, Selection, Source};
use crate::catalog::connections;
use crate::catalog::rules::RuleBook;
use crate::catalog::tables::Table;
use crate::connection::{Connection, ConnectionId, Driver, Transport};
use crate::dialect::{ident, list};
use crate::error::{Error, Result, SqlState};
use crate::pg::session::Role;
use crate::pg::{spi, subtransaction};
use crate::remote::postgres::Session;
use crate::remote::snowflake::Account;

const MOST_NAMED: usize = 5;
/// The caller's own worker, and two jobs with theirs.
const SLOTS_FOR_TWO_JOBS: i64 = 5;

#[derive(Serialize)]
pub struct Check {
    check: String,
    ok: bool,
    detail: String,
    fix_sql: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

fn some_of(names: &[String]) -> String {
    let more = if names.len() > MOST_NAMED {
        format!(" and {} more", names.len() - MOST_NAMED)
    } else {
        String::new()
    };
    format!("{}{more}", list(names.iter().take(MOST_NAMED)))
}

pub fn check_setup(source: Option<&str>, selection: &Selection) -> Result<Vec<Check>> {
    let mut checks = Checks::default();
    checks.worker_slots()?;
    checks.rules()?;
    let servers: Vec<String> = match source {
        Some(source) => vec![ConnectionId::new(source).server_name()],
        None => spi::values(spi::catalog(
            "SELECT srvname AS value FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
             WHERE fdwname = 'dsgate' ORDER BY 1",
            &[],
        )?),
    };
    if servers.is_empty() {
        let create = "CREATE SERVER sqts_db_9 FOREIGN DATA WRAPPER dsgate OPTIONS (host '...', dbname '...');";
        checks.add("connections", false, "no connection is defined", Some(create.into()));
    }
    let (mut waiting, mut found, mut productions) =
        (servers, Vec::<Connection>::new(), BTreeSet::new());
    let mut seen = BTreeSet::new();
    waiting.reverse();
    while let Some(name) = waiting.pop() {
        let Some(connection) =
            seen.insert(name.to_lowercase()).then(|| checks.usage(&name)).transpose()?.flatten()
        else {
            continue;
        };
        if let Some(production) = connection.stage_from_db() {
            productions.insert(production.server_name().to_lowercase());
            waiting.push(production.server_name());
        }
        if connection.driver() == Driver::Snowflake {
            checks.snowflake(&connection)?;
        } else if connection.driver() == Driver::Postgres && checks.sign_in(&connection)? {
            found.push(connection);
        }
    }
    // A connection that names no production of its own may be the source of an environment copy.
    for connection in found.iter().filter(|own| {
        productions.contains(&own.name.to_lowercase()) || own.stage_from_db().is_none()
    }) {
        let name = format!("tables of {}", connection.name);
        checks.attempt(&name, |checks| checks.production(connection, selection), |_| None)?;
    }
    Ok(checks.0)
}

impl Checks {
    fn add(&mut self, check: &str, ok: bool, detail: impl Into<String>, fix_sql: Option<String>) {
        self.0.push(Check { check: check.into(), ok, detail: detail.into(), fix_sql });
    }

    /// Adds a failed check if `work` fails.
    fn attempt<T>(
        &mut self,
        check: &str,
        work: impl FnOnce(&mut Self) -> Result<T>,
        fix: impl FnOnce(&Error) -> Option<String>,
    ) -> Result<Option<T>> {
        match subtransaction(|| work(self)) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_cancel() => Err(error),
            Err(error) => {
                let more = error.detail.iter().chain(&error.hint).map(|text| format!(" {text}"));
                self.add(
                    check,
                    false,
                    format!("{error}.{}", more.collect::<String>()),
                    fix(&error),
                );
                Ok(None)
            }
        }
    }

    fn worker_slots(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Slots {
            total: i64,
            taken: i64,
        }
        let Slots { total, taken } = spi::one(spi::own(
            "SELECT current_setting('max_worker_processes')::int AS total, count(*) AS taken FROM pg_stat_activity
             WHERE backend_type !~ '^(client backend|autovacuum|background writer|checkpointer|wal|archiver|startup|io worker|slotsync|dsgate)'",
            &[],
        )?)?;
        let (free, wanted) = (total - taken, taken + SLOTS_FOR_TWO_JOBS);
        let jobs = if free > 0 { ((free - 1) / 2).max(1) } else { 0 };
        let detail = format!("{free} of {total} are left to dsgate, enough for jobs => {jobs}");
        let raise =
            format!("ALTER SYSTEM SET max_worker_processes = {}; -- then restart", wanted.max(8));
        self.add("worker slots", free > 0, detail, (total < wanted).then_some(raise));
        Ok(())
    }

    fn rules(&mut self) -> Result<()> {
        let source =
            Source { connection: String::new(), anonymize: None, on_mismatch: OnMismatch::Error };
        let table = RuleBook::table()?.map(Table::read).transpose()?;
        let fix = |error: &Error| {
            match &table {
            None => Some("CREATE SCHEMA IF NOT EXISTS dws_konfig; CREATE TABLE dws_konfig.vv_anonymisierung (schema_name text, tabellen_name text, spalten_name text, ausdruck text);".into()),
            Some(table) => (error.state == SqlState::INSUFFICIENT_PRIVILEGE).then(|| {
                let role = ident(&Role::current().name());
                format!("GRANT USAGE ON SCHEMA {} TO {role}; GRANT SELECT ON {} TO {role};", ident(&table.name.schema), table.name.sql())
            }),
        }
        };
        let check = |checks: &mut Self| {
            let Some(rules) = source.rules()? else {
                checks.add(
                    "rules",
                    true,
                    "there is no rules table, so copies are not masked",
                    None,
                );
                return Ok(());
            };
            let mut masked = 0;
            for oid in rules.reach()? {
                masked += usize::from(!rules.masks_for(&Table::read(oid)?)?.is_empty());
            }
            checks.add(
                "rules",
                true,
                format!("the rules are readable; masked tables and views: {masked}"),
                None,
            );
            Ok(())
        };
        self.attempt("rules", check, fix).map(drop)
    }

    fn usage(&mut self, server: &str) -> Result<Option<Connection>> {
        let grant = format!(
            "GRANT USAGE ON FOREIGN SERVER {} TO {};",
            ident(server),
            ident(&Role::current().name())
        );
        let fix =
            |error: &Error| (error.state == SqlState::INSUFFICIENT_PRIVILEGE).then_some(grant);
        self.attempt(
            &format!("grants on {server}"),
            |_| connections::find(&ConnectionId::new(server)),
            fix,
        )
    }

    /// The information schema needs the sign-in, the database and a warehouse.
    fn snowflake(&mut self, connection: &Connection) -> Result<()> {
        let check = format!("sign-in to {}", connection.name);
        let open = |checks: &mut Self| {
            Account::new(connection, connections::login(connection)?)?.find_schema(&["PUBLIC"])?;
            checks.add(&check, true, "signed in", None);
            Ok(())
        };
        self.attempt(&check, open, |_| None).map(drop)
    }

    fn sign_in(&mut self, connection: &Connection) -> Result<bool> {
        let check = format!("sign-in to {}", connection.name);
        let mapping = format!(
            "USER MAPPING FOR {} SERVER {}",
            ident(&Role::current().name()),
            ident(&connection.name)
        );
        let fix = |error: &Error| {
            let create = format!("CREATE {mapping} OPTIONS (user '...', password '...');");
            match error.state {
                SqlState::UNDEFINED_OBJECT => Some(create),
                _ if error.message.contains("password") => Some(format!(
                    "DROP USER MAPPING IF EXISTS{}; {create}",
                    mapping.trim_start_matches("USER MAPPING")
                )),
                SqlState::UNABLE_TO_CONNECT => Some(format!(
                    "ALTER SERVER {} OPTIONS (SET host '...', SET dbname '...');",
                    ident(&connection.name)
                )),
                _ => None,
            }
        };
        let open = |checks: &mut Self| {
            let session = Session::to_source(connection, connections::login(connection)?)?;
            let is_here = session.is_this_database();
            checks.add(
                &check,
                true,
                if is_here { "it leads to this database" } else { "signed in" },
                None,
            );
            Ok(!is_here)
        };
        Ok(self.attempt(&check, open, fix)? == Some(true))
    }

    fn production(&mut self, connection: &Connection, selection: &Selection) -> Result<()> {
        let source = Source {
            connection: connection.name.clone(),
            anonymize: None,
            on_mismatch: OnMismatch::CommonColumns,
        };
        let mut session = source.connect()?;
        let plan = Plan::survey(&mut session, &source, selection)?;
        let login = connections::login(connection)?;
        let reader = ident(login.options.get("user").unwrap_or_default());

        let check = format!("transport from {}", connection.name);
        let install = format!(
            "CREATE EXTENSION IF NOT EXISTS dsgate; GRANT dsgate_reader TO {reader}; -- on {}",
            connection.name
        );
        match (session.transport(), session.native_obstacle()) {
            (Ok(Transport::Native), _) => self.add(&check, true, "native", None),
            (Ok(_), Some(obstacle)) => self.add(&check, true, format!("copy. {obstacle}"), None),
            (Ok(_), None) => self.add(
                &check,
                true,
                "copy. With dsgate on production too, it would be faster.",
                Some(install),
            ),
            (Err(error), _) => {
                let auto = format!(
                    "ALTER SERVER {} OPTIONS (SET transport 'auto');",
                    ident(&connection.name)
                );
                self.add(
                    &check,
                    false,
                    format!("{error}. {}", error.detail.as_deref().unwrap_or_default()),
                    Some(auto),
                );
            }
        }
        drop(session);

        let shared: Vec<&Item> = plan.items.iter().filter(|item| item.member.is_some()).collect();
        let unreadable =
            shared.iter().filter(|item| matches!(item.verdict, Verdict::Fail(NOT_READABLE, _)));
        let unreadable: Vec<_> = unreadable.flat_map(|item| &item.there).collect();
        let on_production = format!(" -- on {}", connection.name);
        self.grants(
            &format!("grants on {}", connection.name),
            &unreadable,
            "SELECT",
            &reader,
            &on_production,
        );
        let locked = shared.iter().flat_map(|item| &item.here);
        let locked: Vec<_> = locked
            .filter(|here| !here.schema_usable || !here.replaceable || here.has_policies)
            .collect();
        let role = ident(&Role::current().name());
        self.grants(
            &format!("grants here for {}", connection.name),
            &locked,
            "INSERT, TRUNCATE",
            &role,
            "",
        );

        let rules = source.rules()?;
        for item in shared.iter().filter(|item| item.is_copied()) {
            let Some(member) = item
                .member
                .as_ref()
                .filter(|member| member.filter.is_some() || !item.masks.is_empty())
            else {
                continue;
            };
            let compile = |_: &mut Self| {
                Reading::open(source.connect()?, [member].into_iter())?.prepare(
                    member,
                    &Table::read(member.oid)?,
                    &source,
                    rules.as_ref(),
                )
            };
            self.attempt(&format!("rules of {}", item.name), compile, |_| None)?;
        }
        Ok(())
    }

    fn grants(
        &mut self,
        check: &str,
        lacking: &[&crate::catalog::listing::Listed],
        privileges: &str,
        role: &str,
        place: &str,
    ) {
        if lacking.is_empty() {
            return self.add(
                check,
                true,
                format!("{role} has {privileges} on every table that both sides have"),
                None,
            );
        }
        let names: Vec<String> = lacking.iter().map(|table| table.name.to_string()).collect();
        let schemas: BTreeSet<String> =
            lacking.iter().map(|table| ident(&table.name.schema)).collect();
        let tables = list(lacking.iter().map(|table| table.name.sql()));
        let mut fix = format!(
            "GRANT USAGE ON SCHEMA {} TO {role}; GRANT {privileges} ON {tables} TO {role};",
            list(schemas)
        );
        if lacking.iter().any(|table| table.has_policies) {
            fix += &format!(" ALTER ROLE {role} BYPASSRLS;");
        }
        self.add(
            check,
            false,
            format!("{role} lacks {privileges} on all rows of {}", some_of(&names)),
            Some(fix + place),
        );
    }
}
