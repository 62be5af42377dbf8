//! Puts rows into local tables, within the caller's transaction.

pub mod batches;
mod columns;
mod empty;
pub mod evidence;
pub mod keys;
pub mod local;
mod merge;
mod mirror;
mod planner;
pub mod preview;
mod sequences;
pub mod snowflake;
mod statistics;
pub mod views;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

pub use columns::{Mapping, check_fields};
pub use empty::SMALL_LOAD_BYTES;
use keys::Key;
use merge::Merge;
use mirror::Mirror;
use snowflake::Upload;

use crate::action::LoadMode;
use crate::catalog::tables::{Kind, Table};
use crate::error::{Error, Result, SqlState};
use crate::pg::convert::Converted;
use crate::pg::heap::{self, HeapLoader};
use crate::pg::locks::{self, Strength};
use crate::pg::progress::{self, Amount, Phase};
use crate::pg::relation::{self, Privilege};
use crate::pg::session::{self, Role};
use crate::pg::{spi, storage};
use crate::pipeline::Masks;
use crate::wire::{Batch, Rows, Watched};

/// Up to this many rows, adding index entries is cheaper than making each index's file again.
const MOST_ROWS_TO_INDEX: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Loader {
    /// Batches straight into the table's pages.
    Heap,
    /// An INSERT, which every trigger, rule, policy and extension sees.
    Planner,
    /// One statement within a Snowflake account, so that no row travels.
    InsertSelect,
    /// Batches into a scratch table in Snowflake, and one statement from there.
    ScratchTable,
}

/// A target or one of its partitions.
#[derive(Clone, Deserialize)]
struct Member {
    oid: u32,
    kind: Kind,
    is_heap: bool,
    has_indexes: bool,
    has_triggers: bool,
    has_insert_triggers: bool,
    /// Of foreign keys and deferrable constraints.
    has_key_triggers: bool,
    has_deferrable_index: bool,
}

/// A table that the caller may load, and has locked for it.
#[derive(Clone)]
pub struct Target {
    pub table: Table,
    pub mode: LoadMode,
    members: Vec<Member>,
    mirror: Option<Mirror>,
    /// Whether its former rows may lie in its file until VACUUM.
    may_keep_files: bool,
    /// If set, the load stops to show this many rows.
    preview: Option<usize>,
}

impl Target {
    fn unlocked(table: Table, mode: LoadMode) -> Self {
        Self {
            table,
            mode,
            members: Vec::new(),
            mirror: None,
            may_keep_files: false,
            preview: None,
        }
    }

    /// Locks the table, unless it is only for a `preview` of that many rows.
    pub fn open(table: &Table, mode: LoadMode, preview: Option<usize>) -> Result<Self> {
        if preview.is_none() {
            return Self::lock(table, mode);
        }
        if table.snowflake.is_none() {
            Self::check_privileges(table, mode)?;
        }
        Ok(Self { preview, ..Self::unlocked(table.clone(), LoadMode::Append) })
    }

    fn check_privileges(table: &Table, mode: LoadMode) -> Result<()> {
        let role = Role::current();
        let emptying =
            if table.kind == Kind::View { Privilege::Delete } else { Privilege::Truncate };
        let missing = match mode {
            _ if !Privilege::Insert.on_any_column(table.oid, role) => Some(Privilege::Insert),
            LoadMode::Replace if !emptying.on_table(table.oid, role) => Some(emptying),
            LoadMode::Merge if !Privilege::Update.on_any_column(table.oid, role) => {
                Some(Privilege::Update)
            }
            _ => None,
        };
        if let Some(privilege) = missing {
            return Err(Error::new(
                SqlState::INSUFFICIENT_PRIVILEGE,
                format!("permission denied for table {}", table.name),
            )
            .with_hint(format!(
                "This load needs the {} privilege.",
                format!("{privilege:?}").to_uppercase()
            )));
        }
        Ok(())
    }

    /// Checks privileges first, so that nobody locks a table that they could not load.
    pub fn lock(table: &Table, mode: LoadMode) -> Result<Self> {
        session::require_read_write(c"a dsgate load");
        if table.snowflake.is_some() {
            // Snowflake does both, for the one statement that changes the table.
            return Ok(Self::unlocked(table.clone(), mode));
        }
        Self::check_privileges(table, mode)?;
        locks::load_turn(table.oid);
        let strength = if mode == LoadMode::Replace && table.kind != Kind::View {
            Strength::Replace
        } else {
            Strength::Write
        };
        let members = lock_members(table, strength)?;
        Ok(Self { members, ..Self::unlocked(Table::read(table.oid)?, mode) })
    }

    /// For further rows, which keep the indexes and are checked as they go in.
    pub fn appending(&self) -> Self {
        Self { mode: LoadMode::Append, ..self.clone() }
    }

    fn member_oids(&self) -> impl Iterator<Item = u32> {
        self.members.iter().map(|member| member.oid)
    }

    fn loader(&self, has_rules: bool, merge: Option<&Merge<'_>>) -> Loader {
        let role = Role::current();
        let replaces = self.mode == LoadMode::Replace;
        // After a replacing load, keys are checked over the whole table instead of by triggers.
        let is_plain = |member: &Member| {
            (member.is_heap || member.kind == Kind::Partitioned)
                && (!member.has_insert_triggers || self.mirror.is_some())
                && (replaces || !member.has_key_triggers)
        };
        let is_plain = merge.is_none_or(|merge| self.merges_plainly(merge))
            && (!has_rules || self.mirror.is_some())
            && self.members.iter().all(is_plain)
            && Privilege::Insert.on_table(self.table.oid, role)
            && !relation::has_row_security(self.table.oid, role);
        // These keep a table's rows elsewhere, and catch them in the planner.
        let is_diverted = [c"citus", c"timescaledb"].into_iter().any(relation::has_extension);
        if is_plain && !is_diverted { Loader::Heap } else { Loader::Planner }
    }

    /// Whether no trigger, key or column privilege has a say in the updates.
    fn merges_plainly(&self, merge: &Merge<'_>) -> bool {
        let is_granted =
            |privilege: &Privilege| privilege.on_table(self.table.oid, Role::current());
        merge.has_plain_indexes
            && heap::can_merge()
            && self.members.iter().all(|member| !member.has_triggers)
            && [Privilege::Select, Privilege::Update].iter().all(is_granted)
    }
}

/// Locks a table and its partitions, and describes them as they are once none can change.
fn lock_members(table: &Table, strength: Strength) -> Result<Vec<Member>> {
    let (mut locked, mut unlocked) = (HashSet::new(), vec![(table.oid, table.kind)]);
    loop {
        for (oid, kind) in unlocked {
            locks::table(oid, strength);
            if kind == Kind::Partitioned {
                locks::table(oid, Strength::KeepPartitions);
            }
            locked.insert(oid);
        }
        let members = members(table.oid)?;
        let new = members.iter().filter(|member| !locked.contains(&member.oid));
        unlocked = new.map(|member| (member.oid, member.kind)).collect();
        if unlocked.is_empty() {
            return Ok(members);
        }
    }
}

fn members(oid: u32) -> Result<Vec<Member>> {
    let class = relation::class(oid)?;
    let kind = Kind::from(class.kind);
    if kind != Kind::Plain || class.may_have_triggers {
        return spi::catalog(include_str!("../../sql/queries/members.sql"), &[&oid]);
    }
    Ok(vec![Member {
        oid,
        kind,
        is_heap: class.is_heap,
        has_indexes: class.may_have_indexes,
        has_triggers: false,
        has_insert_triggers: false,
        has_key_triggers: false,
        has_deferrable_index: false,
    }])
}

#[derive(Clone, Copy)]
pub struct Loaded {
    pub rows: u64,
    pub loader: Loader,
}

/// A load of one or more targets. The tables are not sound again until `finish`, so the caller
/// must roll back if any step fails.
pub struct Load<'a> {
    targets: &'a [Target],
    keys: Vec<Key>,
    stale_indexes: BTreeSet<u32>,
    /// By the target's OID.
    loaded: HashMap<u32, Amount>,
    expected: Amount,
    /// One for each target in Snowflake.
    uploads: Vec<Rc<Upload>>,
}

impl<'a> Load<'a> {
    /// Empties the targets that are to be replaced.
    pub fn begin(targets: &'a [Target]) -> Result<Self> {
        let replaced: Vec<&Target> = targets
            .iter()
            .filter(|target| target.mode == LoadMode::Replace && target.table.snowflake.is_none())
            .collect();
        let with_triggers =
            replaced.iter().flat_map(|target| &target.members).filter(|member| member.has_triggers);
        let keys = keys::touching(&with_triggers.map(|member| member.oid).collect::<Vec<_>>())?;
        empty::all(&replaced, &keys)?;
        Ok(Self {
            targets,
            keys,
            stale_indexes: BTreeSet::new(),
            loaded: HashMap::new(),
            expected: Amount::default(),
            uploads: targets.iter().filter_map(Upload::begin).collect(),
        })
    }

    /// Tells `dsgate.progress` how much the next insert will bring.
    pub fn expect(&mut self, amount: Amount) {
        self.expected = amount;
    }

    /// Inserts `rows` by their fields' names. `masks` are those that have been applied to them.
    pub fn insert(
        &mut self,
        target: &Target,
        rows: Box<dyn Rows + '_>,
        masks: &Masks,
    ) -> Result<Loaded> {
        session::with_own_memory(|| {
            let table = &target.table;
            if let Some(most) = target.preview {
                return preview::stop(target, rows, masks, most);
            }
            let mapping = Mapping::by_name(table, rows.fields())?;
            masks.require_reviewed(&table.name)?;
            if let Some(upload) = self.upload_of(target) {
                return upload.add(table, rows, masks);
            }
            evidence::record(table, &mapping.names(), masks, target.mode == LoadMode::Replace)?;
            let has_rules = table.bases()?.iter().any(|base| base.has_insert_rules);
            let merge = (target.mode == LoadMode::Merge).then(|| Merge::of(target, &mapping));
            let merge = merge.transpose()?;
            let loader = target.loader(has_rules, merge.as_ref());
            progress::begin(table.oid, Phase::Rows, std::mem::take(&mut self.expected));
            let mut done = Amount::default();
            let rows = Box::new(Watched(rows, |batch: &Batch| {
                done.rows += batch.len() as u64;
                done.bytes += batch.byte_count() as u64;
                progress::advance(done);
            }));
            let rows = match loader {
                Loader::Heap => {
                    let rows = Converted::new(rows, mapping.stored_outputs(table, masks)?)?;
                    self.insert_into_heap(target, rows, merge)?
                }
                _ => {
                    let outputs =
                        mapping.columns().map(|column| mapping.output(column, masks)).collect();
                    planner::insert(
                        table,
                        &mut Converted::new(rows, outputs)?,
                        merge.as_ref(),
                        has_rules,
                    )?
                }
            };
            let total = self.loaded.entry(table.oid).or_default();
            (total.rows, total.bytes) = (total.rows + done.rows, total.bytes + done.bytes);
            Ok(Loaded { rows, loader })
        })
    }

    /// The same for rows that are all that the target gets from this load.
    pub fn insert_all(
        &mut self,
        target: &Target,
        rows: Box<dyn Rows + '_>,
        masks: &Masks,
    ) -> Result<Loaded> {
        if let Some(upload) = self.upload_of(target).filter(|_| target.preview.is_none()) {
            masks.require_reviewed(&target.table.name)?;
            if let Some(loaded) = upload.try_in_account(&target.table, &*rows, masks)? {
                return Ok(loaded);
            }
        }
        self.insert(target, rows, masks)
    }

    fn upload_of(&self, target: &Target) -> Option<&Rc<Upload>> {
        self.uploads.iter().find(|upload| upload.is_of(target))
    }

    fn insert_into_heap(
        &mut self,
        target: &Target,
        mut rows: Converted<'_>,
        merge: Option<Merge<'_>>,
    ) -> Result<u64> {
        let must_rebuild = target.members.iter().any(|member| member.has_deferrable_index);
        let updated = merge.map(|merge| merge.updated.iter().map(|column| column.number).collect());
        let mut loader = HeapLoader::open(target.table.oid, updated);
        let (mut batch, mut count) = (Batch::default(), 0);
        while rows.next_batch(&mut batch)? {
            count += batch.len() as u64;
            if target.mode == LoadMode::Replace && (must_rebuild || count > MOST_ROWS_TO_INDEX) {
                loader.abandon_indexes();
            }
            loader.insert(&mut batch)?;
        }
        let has_stale_indexes = !loader.keeps_indexes();
        loader.close()?;
        if has_stale_indexes {
            self.stale_indexes.extend(
                target.members.iter().filter(|member| member.has_indexes).map(|member| member.oid),
            );
        }
        Ok(count)
    }

    /// Rebuilds indexes, checks keys, advances sequences and refreshes statistics.
    pub fn finish(self) -> Result<()> {
        for table in &self.stale_indexes {
            progress::begin(*table, Phase::Indexes, Amount::default());
            storage::rebuild_indexes(*table);
        }
        for target in self.targets.iter().filter(|target| target.mode == LoadMode::Replace) {
            let stored: Vec<u32> =
                stored_tables(&target.table)?.iter().map(|table| table.oid).collect();
            statistics::refresh(
                target,
                &stored,
                self.loaded.get(&target.table.oid).copied().unwrap_or_default(),
            )?;
        }
        keys::check(&self.keys, self.targets.iter().any(|target| target.mirror.is_some()))?;
        progress::end();
        // Last, because a rollback undoes neither.
        self.uploads.into_iter().try_for_each(Upload::finish)?;
        self.targets.iter().try_for_each(|target| {
            stored_tables(&target.table)?.iter().try_for_each(sequences::advance)
        })
    }
}

/// The local tables in which a target's rows end up.
fn stored_tables(target: &Table) -> Result<Vec<Table>> {
    let tables = if target.kind == Kind::View {
        let oids: BTreeSet<u32> =
            target.origins.iter().flatten().map(|origin| origin.table).collect();
        oids.into_iter().map(Table::read).collect::<Result<_>>()?
    } else {
        vec![target.clone()]
    };
    Ok(tables
        .into_iter()
        .filter(|table| matches!(table.kind, Kind::Plain | Kind::Partitioned))
        .collect())
}
