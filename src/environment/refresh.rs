//! `copy_environment`, and `plan_environment`, which stops where the other starts to act.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CStr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::copy::{self, Copied, Copier, Member, Reading};
use super::plan::{ALREADY_COPIED, Item, MISSING_HERE, Plan, Verdict};
use super::report::Tally;
use super::{Options, Selection, Source, create, groups, refuse_on_production, snowflake};
use crate::catalog::refreshes;
use crate::catalog::tables::Kind;
use crate::connection::ConnectionId;
use crate::dialect::TableName;
use crate::error::{Error, Result, SqlState};
use crate::jobs::{self, Context, Job};
use crate::load::views;
use crate::pg::process::worker_function;
use crate::pg::transactions::Transactions;
use crate::pg::{self, locks, spi, subtransaction};
use crate::run_log;

worker_function!(dsgate_copy_job = jobs::serve::<CopyJob>);

#[derive(Default, Serialize)]
pub struct Planned {
    pub(super) target: String,
    pub(super) action: &'static str,
    pub(super) reason: &'static str,
    pub(super) detail: Option<String>,
    pub(super) key_group: Option<usize>,
    pub(super) estimated_rows: Option<u64>,
    pub(super) estimated_bytes: Option<u64>,
    pub(super) anonymized_columns: Vec<String>,
    pub(super) filter: Option<String>,
    pub(super) fix_sql: Option<String>,
}

pub fn plan_environment(
    source: &Source,
    selection: &Selection,
    options: &Options,
) -> Result<Vec<Planned>> {
    if let Some(target) = &options.target {
        return snowflake::Refresh::survey(source, target, selection, options)?.plan();
    }
    refuse_on_production()?;
    let mut plan = survey(source, selection)?;
    skip_finished(&mut plan, source, options)?;
    let rules = if options.create_missing { source.rules()? } else { None };
    let row = |item: Item| {
        let mut anonymized_columns = item.masks.columns();
        let (action, reason, detail) = match (item.verdict, &item.mismatch) {
            (Verdict::Copy, None) => ("copy", "same_structure", None),
            (Verdict::Copy, Some(mismatch)) => {
                ("copy", "common_columns", Some(mismatch.description.clone()))
            }
            (Verdict::Skip(MISSING_HERE, _), _) if options.create_missing => {
                anonymized_columns
                    .extend(rules.iter().flat_map(|rules| rules.columns_named(&item.name)));
                ("create", MISSING_HERE, None)
            }
            (Verdict::Skip(reason, why), _) => ("skip", reason, Some(why)),
            (Verdict::Fail(reason, error), _) => ("error", reason, Some(error.to_string())),
        };
        Planned {
            target: item.name.to_string(),
            action,
            reason,
            detail,
            key_group: item.group,
            estimated_rows: item.there.as_ref().map(|there| there.rows),
            estimated_bytes: item.there.as_ref().map(|there| there.bytes),
            anonymized_columns,
            filter: item.member.and_then(|member| member.filter).map(|filter| filter.description),
            fix_sql: item.mismatch.map(|mismatch| mismatch.fix_sql),
        }
    };
    Ok(plan.items.into_iter().map(row).collect())
}

fn survey(source: &Source, selection: &Selection) -> Result<Plan> {
    Plan::survey(&mut source.connect()?, source, selection)?.for_copying()
}

/// Changes whenever the table would be copied otherwise, so that a resumed refresh does it again.
fn recipe(item: &Item, source: &Source) -> String {
    let columns = item.here.iter().chain(&item.there).flat_map(|table| &table.columns);
    let columns: Vec<_> = columns
        .map(|column| (&column.name, &column.type_name, item.masks.fingerprint(&column.name)))
        .collect();
    let server = ConnectionId::new(&source.connection).server_name().to_lowercase();
    let recipe = serde_json::json!([server, item.member, columns]).to_string();
    openssl::base64::encode_block(&openssl::sha::sha256(recipe.as_bytes()))
}

/// What an earlier call has copied is not of the state that a shared snapshot would have now.
fn skip_finished(plan: &mut Plan, source: &Source, options: &Options) -> Result<()> {
    if !options.resume || options.shares_snapshot {
        return Ok(());
    }
    let done = refreshes::done()?;
    // A crash empties an unlogged table.
    let is_done = |item: &&Item| {
        item.here.as_ref().is_some_and(|here| here.is_logged)
            && done.get(&item.name.to_string()) == Some(&recipe(item, source))
    };
    let unfinished: HashSet<_> =
        plan.items.iter().filter(|item| !is_done(item)).map(|item| item.group).collect();
    for item in
        plan.items.iter_mut().filter(|item| item.is_copied() && !unfinished.contains(&item.group))
    {
        item.verdict =
            Verdict::Skip(ALREADY_COPIED, "the refresh that is resumed has copied it".into());
    }
    Ok(())
}

#[derive(Clone, Serialize, Deserialize)]
struct Group {
    number: usize,
    /// By OID, which is the order of their locks.
    members: Vec<Member>,
    bytes: u64,
    is_one_plain_table: bool,
    is_masked: bool,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    group: usize,
    duration: Duration,
    copied: Result<Vec<Copied>>,
}

#[derive(Serialize, Deserialize)]
struct CopyJob {
    source: Source,
    refresh_id: i64,
    snapshot: Option<String>,
}

impl CopyJob {
    fn copy(
        &self,
        copier: &Copier<'_>,
        group: &Group,
        ahead: &mut Option<Reading>,
    ) -> Result<Vec<Copied>> {
        let run = copy::new_run(None, "copy_environment", Some(self.refresh_id));
        let copied = copier.copy(&group.members, ahead)?;
        for (member, copied) in group.members.iter().zip(&copied) {
            let mut run = run.clone();
            run.target = Some(member.name.to_string());
            copied.note_in(&mut run, &self.source);
            run.ended().insert()?;
            refreshes::mark_done(&member.name)?;
        }
        Ok(copied)
    }
}

fn outcome_of(group: &Group, copy: impl FnOnce() -> Result<Vec<Copied>>) -> Result<Outcome> {
    let started = Instant::now();
    match copy() {
        Err(error) if error.is_cancel() => Err(error),
        copied => Ok(Outcome { group: group.number, duration: started.elapsed(), copied }),
    }
}

impl Job for CopyJob {
    const WORKER: &'static CStr = c"dsgate_copy_job";
    /// Several groups are small ones, which share a transaction on production but not here.
    type Task = Vec<Group>;
    type Report = Outcome;

    fn run(&self, groups: &Vec<Group>, context: &mut Context<'_, Outcome>) -> Result<()> {
        let rules =
            context.transaction(|| refuse_on_production().and_then(|()| self.source.rules()))?;
        let copier = Copier {
            source: &self.source,
            rules: rules.as_ref(),
            snapshot: self.snapshot.as_deref(),
            may_delete: false,
        };
        let mut ahead = None;
        if groups.len() > 1 {
            let members = groups.iter().flat_map(|group| &group.members);
            // If one table stands in the way, each goes alone, and only that one fails.
            match context.transaction(|| Reading::open(copier.connect()?, members)) {
                Err(error) if error.is_cancel() => return Err(error),
                reading => ahead = reading.ok(),
            }
        }
        for group in groups {
            let copy = || {
                if ahead.is_some()
                    && !group.members.iter().all(|member| locks::try_replace(member.oid))
                {
                    ahead = None;
                }
                let is_batched = groups.len() > 1;
                if is_batched {
                    // The refresh's own last commit flushes these too, before the CALL returns.
                    spi::execute("SET LOCAL synchronous_commit = off", &[])?;
                }
                self.copy(
                    &Copier { may_delete: is_batched && !group.is_masked, ..copier },
                    group,
                    &mut ahead,
                )
            };
            let outcome = outcome_of(group, || context.transaction(copy))?;
            context.report(outcome)?;
        }
        Ok(())
    }
}

pub fn copy_environment(
    transactions: &Transactions,
    source: &Source,
    selection: &Selection,
    options: &Options,
) -> Result<()> {
    let refresh_id = refreshes::next_id()?;
    let run = copy::new_run(None, "copy_failed", Some(refresh_id));
    let mut refresh = Refresh { transactions, source, refresh_id, tally: Tally::start() };
    let overlapping = || {
        Error::new(
            SqlState::LOCK_NOT_AVAILABLE,
            "another refresh of this database is still running",
        )
        .with_hint("dsgate.progress shows what it is at. Wait for it, or cancel it.")
    };
    let copy = || run_log::watching(run.clone(), || refresh.run(selection, options));
    match locks::with_refresh_lock(copy).unwrap_or_else(|| Err(overlapping())) {
        Ok(jobs) => refresh.tally.conclude(jobs),
        Err(mut error) => {
            if error.is_cancel() {
                error.detail = Some(format!("The refresh had {}.", refresh.tally.summary()));
                error.hint = Some("Call it again with resume => true to copy what is left.".into());
            }
            // The error that ended the refresh is the one to raise.
            let _ = jobs::transaction(transactions, || run.failed(&error).insert());
            Err(error)
        }
    }
}

struct Refresh<'a> {
    transactions: &'a Transactions,
    source: &'a Source,
    refresh_id: i64,
    tally: Tally,
}

impl Refresh<'_> {
    fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        jobs::transaction(self.transactions, work)
    }

    /// Returns the number of jobs used. A table's failure is not an error yet.
    fn run(&mut self, selection: &Selection, options: &Options) -> Result<usize> {
        if let Some(target) = &options.target {
            let survey = || snowflake::Refresh::survey(self.source, target, selection, options);
            return self
                .transaction(survey)?
                .run(self.transactions, self.refresh_id, &mut self.tally)
                .map(|()| 1);
        }
        let plan = self.plan(selection, options)?;
        let is_resumed = |item: &Item| matches!(item.verdict, Verdict::Skip(ALREADY_COPIED, _));
        let covered = || plan.items.iter().filter(|item| item.is_copied() || is_resumed(item));
        let entry =
            |item: &Item| (item.name.to_string(), recipe(item, self.source), is_resumed(item));
        self.transaction(|| {
            refreshes::begin(self.refresh_id, &covered().map(entry).collect::<Vec<_>>())
        })?;

        self.tally.total = plan.items.len();
        for item in &plan.items {
            match &item.verdict {
                Verdict::Copy => {}
                Verdict::Skip(_, why) => self.tally.skipped(
                    &item.name,
                    why,
                    item.mismatch.as_ref().map(|mismatch| mismatch.fix_sql.as_str()),
                ),
                Verdict::Fail(reason, error) => self.fail(&item.name, reason, error)?,
            }
        }
        let jobs = self.copy(grouped(&plan), options)?;

        let done = self.transaction(refreshes::done)?;
        let changed: Vec<&Item> =
            covered().filter(|item| done.contains_key(&item.name.to_string())).collect();
        self.refresh_views(&changed)?;
        let succeeded = !self.tally.has_failures();
        self.transaction(|| refreshes::end(self.refresh_id, succeeded))?;
        Ok(jobs)
    }

    fn plan(&self, selection: &Selection, options: &Options) -> Result<Plan> {
        let survey = || {
            self.transaction(|| {
                refuse_on_production().and_then(|()| survey(self.source, selection))
            })
        };
        let mut plan = survey()?;
        if options.create_missing {
            let session = self.transaction(|| self.source.connect())?;
            let mut failures = create::missing(self.transactions, session, &plan)?;
            plan = survey()?;
            for item in &mut plan.items {
                if let Some(error) = failures.remove(&item.name) {
                    item.verdict = Verdict::Fail(MISSING_HERE, error);
                }
            }
        }
        self.transaction(|| skip_finished(&mut plan, self.source, options))?;
        Ok(plan)
    }

    fn fail(&mut self, table: &TableName, reason: &str, error: &Error) -> Result<()> {
        self.transaction(|| {
            copy::new_run(Some(table.to_string()), reason, Some(self.refresh_id))
                .failed(error)
                .insert()
        })?;
        self.tally.failed(table, error);
        Ok(())
    }

    fn note(&mut self, group: &Group, outcome: &Outcome) -> Result<()> {
        match &outcome.copied {
            Ok(copied) => {
                for (member, copied) in group.members.iter().zip(copied) {
                    self.tally.copied(&member.name, copied, outcome.duration);
                }
                Ok(())
            }
            Err(error) => group
                .members
                .iter()
                .try_for_each(|member| self.fail(&member.name, &copy::reason_of(error), error)),
        }
    }

    fn copy(&mut self, groups: Vec<Group>, options: &Options) -> Result<usize> {
        let mut job =
            CopyJob { source: self.source.clone(), refresh_id: self.refresh_id, snapshot: None };
        let mut holder = None;
        if options.shares_snapshot && !groups.is_empty() {
            let members = groups.iter().flat_map(|group| &group.members);
            let reading = self.transaction(|| Reading::open(self.source.connect()?, members))?;
            job.snapshot = Some(holder.insert(reading).session.export_snapshot()?);
        }
        let tasks = groups::tasks(
            groups,
            options.jobs,
            |group| group.bytes,
            |group| group.is_one_plain_table,
        );
        let mut open: HashMap<usize, &Group> =
            tasks.iter().flatten().map(|group| (group.number, group)).collect();
        let mut blocked = Vec::new();
        let jobs = jobs::run(self.transactions, &job, &tasks, options.jobs, |task, report| {
            let outcomes = report.map(|outcome| vec![outcome]).unwrap_or_else(|error| {
                let failed = |group: &Group| Outcome {
                    group: group.number,
                    duration: Duration::ZERO,
                    copied: Err(error.clone()),
                };
                tasks.get(task).into_iter().flatten().map(failed).collect()
            });
            for outcome in outcomes {
                let is_blocked = |error: &Error| {
                    error.is_remote() && error.state == SqlState::LOCK_NOT_AVAILABLE
                };
                match open.remove(&outcome.group) {
                    Some(group)
                        if holder.is_some() && outcome.copied.as_ref().is_err_and(is_blocked) =>
                    {
                        blocked.push(group)
                    }
                    Some(group) => self.note(group, &outcome)?,
                    None => {}
                }
            }
            Ok(())
        })?;

        // A TRUNCATE that waits for the snapshot's holder keeps out every session but the holder's.
        for group in blocked {
            let copy = || {
                let rules = job.source.rules()?;
                let copier = Copier {
                    source: &job.source,
                    rules: rules.as_ref(),
                    snapshot: job.snapshot.as_deref(),
                    may_delete: false,
                };
                job.copy(&copier, group, &mut holder)
            };
            let outcome = outcome_of(group, || self.transaction(copy))?;
            self.note(group, &outcome)?;
        }
        Ok(jobs)
    }

    fn refresh_views(&mut self, changed: &[&Item]) -> Result<()> {
        let depending = |items: &mut dyn Iterator<Item = &&Item>| {
            let tables: Vec<u32> = items.flat_map(|item| &item.here).map(|here| here.oid).collect();
            subtransaction(|| views::depending_on(&tables))
        };
        let over_masks = depending(&mut changed.iter().filter(|item| !item.masks.is_empty()))?;
        for view in depending(&mut changed.iter())? {
            let mut error = match self.transaction(|| view.refresh()) {
                Ok(()) => {
                    pg::notice(format!("{}: materialised view refreshed", view.name));
                    continue;
                }
                Err(error) if error.is_cancel() => return Err(error),
                Err(error) => error,
            };
            // Its former rows may be raw ones.
            if over_masks.iter().any(|other| other.name == view.name)
                && self.transaction(|| view.empty()).is_ok()
            {
                error.hint = Some(format!(
                    "It was emptied instead. Once it is mended: REFRESH MATERIALIZED VIEW {};",
                    view.name.sql()
                ));
            }
            self.fail(&view.name, "view_not_refreshed", &error)?;
        }
        Ok(())
    }
}

fn grouped(plan: &Plan) -> Vec<Group> {
    let mut groups: BTreeMap<usize, Group> = BTreeMap::new();
    for item in plan.items.iter().filter(|item| item.is_copied()) {
        let (Some(number), Some(member), Some(here), Some(there)) =
            (item.group, &item.member, &item.here, &item.there)
        else {
            continue;
        };
        let group = groups.entry(number).or_insert(Group {
            number,
            members: Vec::new(),
            bytes: 0,
            is_one_plain_table: false,
            is_masked: false,
        });
        group.is_one_plain_table =
            group.members.is_empty() && here.kind == Kind::Plain && member.filter.is_none();
        group.is_masked |= !item.masks.is_empty();
        group.bytes = group.bytes.saturating_add(there.bytes);
        group.members.push(member.clone());
    }
    groups.values_mut().for_each(|group| group.members.sort_by_key(|member| member.oid));
    groups.into_values().collect()
}
