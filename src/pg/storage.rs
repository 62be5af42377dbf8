//! A heap table's files: emptying them where TRUNCATE refuses, and rebuilding their indexes.

use pgrx::pg_sys::{self, Oid};

use super::compat;
use super::locks::Strength;
use super::relation::Relation;
use super::session::check_for_interrupts;

/// Calls `visit` with each row that is current now.
pub(super) fn scan(relation: &Relation, mut visit: impl FnMut(*mut pg_sys::TupleTableSlot)) {
    // SAFETY: a table scan on a registered snapshot, ended in the reverse order.
    unsafe {
        let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
        let slot = pg_sys::table_slot_create(relation.0, std::ptr::null_mut());
        let scan = pg_sys::table_beginscan(relation.0, snapshot, 0, std::ptr::null_mut());
        while pg_sys::table_scan_getnextslot(
            scan,
            pg_sys::ScanDirection::ForwardScanDirection,
            slot,
        ) {
            check_for_interrupts();
            visit(slot);
        }
        pg_sys::table_endscan(scan);
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::UnregisterSnapshot(snapshot);
    }
}

/// Does what TRUNCATE does, its triggers too if wanted, but ignores foreign keys. The caller has
/// checked the privilege, and must check the keys afterwards.
pub fn truncate_despite_keys(table: u32, fires_triggers: bool) {
    let relation = Relation::open(table, Strength::Replace);
    // SAFETY: the steps of ExecuteTruncateGuts, under its lock.
    unsafe {
        pg_sys::CheckTableNotInUse(relation.0, c"TRUNCATE".as_ptr());
        let state = pg_sys::CreateExecutorState();
        let target = compat::result_relation(state, relation.0);
        pg_sys::AfterTriggerBeginQuery();
        if fires_triggers {
            pg_sys::ExecBSTruncateTriggers(state, target);
        }
        if relation.class().relkind as u8 == pg_sys::RELKIND_RELATION {
            // A subscriber has the same keys, and could not replay a TRUNCATE.
            if is_decoded(&relation) {
                pg_sys::CheckCmdReplicaIdentity(relation.0, pg_sys::CmdType::CMD_DELETE);
                delete_rows(&relation);
            } else {
                replace_files(&relation);
            }
        }
        pg_sys::CommandCounterIncrement();
        if fires_triggers {
            pg_sys::ExecASTruncateTriggers(state, target);
        }
        pg_sys::AfterTriggerEndQuery(state);
        pg_sys::ExecCloseResultRelations(state);
        pg_sys::ExecCloseRangeTableRelations(state);
        pg_sys::FreeExecutorState(state);
    }
}

/// Whether logical decoding may read its changes.
fn is_decoded(relation: &Relation) -> bool {
    // SAFETY: reads a setting.
    let is_logical = unsafe { pg_sys::wal_level } >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32;
    is_logical && relation.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
}

fn delete_rows(relation: &Relation) {
    // SAFETY: the slot holds a current row, which the exclusive lock keeps others from changing.
    scan(relation, |slot| unsafe {
        pg_sys::simple_table_tuple_delete(
            relation.0,
            &raw mut (*slot).tts_tid,
            pg_sys::GetActiveSnapshot(),
        )
    });
}

/// Deletes all rows of a heap table without a trigger or a look at keys, if it has at most
/// `most_pages` and nothing out of line. Returns whether it did.
pub fn delete_if_small(table: u32, most_pages: u32) -> bool {
    // SAFETY: the relation is open, and has storage.
    let pages = |relation: &Relation| unsafe {
        pg_sys::RelationGetNumberOfBlocksInFork(relation.0, pg_sys::ForkNumber::MAIN_FORKNUM)
    };
    let relation = Relation::open(table, Strength::Replace);
    let toast = relation.class().reltoastrelid;
    let is_small = relation.class().relkind as u8 == pg_sys::RELKIND_RELATION
        && !is_decoded(&relation)
        && pages(&relation) <= most_pages
        && (toast == Oid::INVALID || pages(&Relation::open(toast.into(), Strength::Read)) == 0);
    if is_small {
        // SAFETY: only raises, as TRUNCATE would for an open cursor or a pending trigger.
        unsafe { pg_sys::CheckTableNotInUse(relation.0, c"TRUNCATE".as_ptr()) };
        delete_rows(&relation);
        // SAFETY: makes the deletions visible to what follows.
        unsafe { pg_sys::CommandCounterIncrement() };
    }
    is_small
}

fn replace_files(relation: &Relation) {
    // SAFETY: the relation and its TOAST table are locked exclusively.
    unsafe {
        compat::CheckTableForSerializableConflictIn(relation.0);
        compat::set_new_storage(relation.0);
        let toast = relation.class().reltoastrelid;
        if toast != Oid::INVALID {
            compat::set_new_storage(Relation::open(toast.into(), Strength::Replace).0);
        }
        compat::reindex((*relation.0).rd_id, pg_sys::REINDEX_REL_PROCESS_TOAST);
        pg_sys::pgstat_count_truncate(relation.0);
    }
}

/// Builds a table's indexes anew, which checks its unique and exclusion constraints.
pub fn rebuild_indexes(table: u32) {
    // Index expressions must not look into indexes that lack the new rows.
    compat::reindex(
        table.into(),
        pg_sys::REINDEX_REL_CHECK_CONSTRAINTS | pg_sys::REINDEX_REL_SUPPRESS_INDEX_USE,
    );
}

/// ANALYZE of just this relation, without its partitions' own statistics.
pub fn analyze(table: u32) {
    let mut parameters = pg_sys::VacuumParams {
        options: pg_sys::VACOPT_ANALYZE,
        log_min_duration: -1,
        ..Default::default()
    };
    // SAFETY: what the ANALYZE command does for one relation, inside a transaction.
    unsafe {
        let ring = pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_VACUUM);
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        pg_sys::analyze_rel(
            table.into(),
            std::ptr::null_mut(),
            &mut parameters,
            std::ptr::null_mut(),
            true,
            ring,
        );
        pg_sys::PopActiveSnapshot();
        pg_sys::FreeAccessStrategy(ring);
        pg_sys::CommandCounterIncrement();
    }
}
