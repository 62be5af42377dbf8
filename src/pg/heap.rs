//! The fast loader: batches into heap tables and their partitions, with the checks of COPY FROM.
//! The caller has checked privileges, and that no trigger, rule or policy needs to see the rows.

use std::collections::HashMap;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, EState, HeapTuple, HeapTupleData, ResultRelInfo, TupleTableSlot};

use super::compat::{self, Routing};
use super::list::make_node;
use super::locks::Strength;
use super::relation::Relation;
use super::session::{check_for_interrupts, in_memory, new_memory};
use super::tuples::heap_tuple;
use crate::wire::Batch;

/// A quarter of the default `wal_buffers`.
const WAL_STEP: u64 = 4 << 20;
const SHOULD_FREE: u16 = pg_sys::TTS_FLAG_SHOULDFREE as u16;
const EMPTY: u16 = pg_sys::TTS_FLAG_EMPTY as u16;

/// A table that stores rows: the target, or one of its partitions.
struct Leaf {
    target: *mut ResultRelInfo,
    slot: *mut TupleTableSlot,
    /// From the root's columns to this table's, or null where they lie alike.
    map: *mut pg_sys::AttrMap,
    has_generated: bool,
    has_checks: bool,
    has_not_null: bool,
    options: u32,
    /// Null past `most_bulk_states`.
    bulk: pg_sys::BulkInsertState,
    pending: Vec<HeapTuple>,
}

pub struct HeapLoader {
    root: Relation,
    state: *mut EState,
    target: *mut ResultRelInfo,
    root_slot: *mut TupleTableSlot,
    routing: Option<(*mut pg_sys::ModifyTableState, Routing)>,
    leaves: Vec<Leaf>,
    leaf_of: HashMap<*mut ResultRelInfo, usize>,
    /// They only carry tuples to heap_multi_insert, so they serve every leaf.
    carriers: Vec<*mut TupleTableSlot>,
    batch_memory: pg_sys::MemoryContext,
    may_freeze: bool,
    wal_announced: pg_sys::XLogRecPtr,
}

impl HeapLoader {
    pub fn open(table: u32) -> Self {
        let root = Relation::open(table, Strength::Write);
        // SAFETY: the set-up of CopyFrom, and its preconditions for FREEZE.
        unsafe {
            let state = pg_sys::CreateExecutorState();
            (*state).es_output_cid = pg_sys::GetCurrentCommandId(true);
            let target = compat::result_relation(state, root.0);
            pg_sys::ExecOpenIndices(target, false);
            let routing =
                (root.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE).then(|| {
                    let modify =
                        make_node::<pg_sys::ModifyTableState>(pg_sys::NodeTag::T_ModifyTableState);
                    (*modify).ps.state = state;
                    (*modify).operation = pg_sys::CmdType::CMD_INSERT;
                    (*modify).mt_nrels = 1;
                    (*modify).resultRelInfo = target;
                    (*modify).rootResultRelInfo = target;
                    (modify, compat::ExecSetupPartitionTupleRouting(state, root.0))
                });
            pg_sys::MakePerTupleExprContext(state);
            pg_sys::InvalidateCatalogSnapshot();
            Self {
                may_freeze: pg_sys::ThereAreNoPriorRegisteredSnapshots()
                    && pg_sys::ThereAreNoReadyPortals(),
                root_slot: pg_sys::ExecInitExtraTupleSlot(
                    state,
                    (*root.0).rd_att,
                    &raw const pg_sys::TTSOpsHeapTuple,
                ),
                batch_memory: new_memory(),
                wal_announced: pg_sys::GetXLogInsertRecPtr(),
                leaves: Vec::new(),
                leaf_of: HashMap::new(),
                carriers: Vec::new(),
                root,
                state,
                target,
                routing,
            }
        }
    }

    /// Inserts tuples that lie as the table's own do. Without `index`, the caller must rebuild the
    /// indexes before the transaction goes on.
    pub fn insert(&mut self, batch: &mut Batch, index: bool) {
        check_for_interrupts();
        let mut tuples: Vec<HeapTupleData> =
            (0..batch.len()).map(|row| heap_tuple(batch, row)).collect();
        let mut touched = Vec::new();
        // SAFETY: `tuples`, `batch` and the batch's memory stay as they are until all is flushed.
        unsafe {
            for tuple in &mut tuples {
                let leaf = self.route(tuple);
                let tuple = self.check(leaf, tuple);
                if self.leaves[leaf].pending.is_empty() {
                    touched.push(leaf);
                }
                self.leaves[leaf].pending.push(tuple);
            }
            for leaf in touched {
                self.flush(leaf, index);
            }
            pg_sys::MemoryContextReset(self.batch_memory);
        }
        self.wake_wal_writer();
    }

    /// Has the WAL written on another core, as after an asynchronous commit. Otherwise this backend
    /// would stop to write and flush it whenever it reuses a buffer.
    fn wake_wal_writer(&mut self) {
        // SAFETY: the position is the end of a record that this backend has inserted.
        unsafe {
            if pg_sys::XactLastRecEnd >= self.wal_announced + WAL_STEP {
                self.wal_announced = pg_sys::XactLastRecEnd;
                pg_sys::XLogSetAsyncXactLSN(self.wal_announced);
            }
        }
    }

    /// Runs `work` in memory that is emptied first.
    unsafe fn per_row<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context was made in `open`.
        unsafe {
            let memory = (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
            in_memory(memory, work)
        }
    }

    /// The index of the leaf that takes `tuple`.
    #[inline]
    unsafe fn route(&mut self, tuple: HeapTuple) -> usize {
        // SAFETY: the tuple has the root's layout.
        unsafe {
            let target = match self.routing {
                None if !self.leaves.is_empty() => return 0,
                None => self.target,
                Some((modify, routing)) => {
                    hold(self.root_slot, tuple);
                    self.per_row(|| {
                        compat::ExecFindPartition(
                            modify,
                            self.target,
                            routing,
                            self.root_slot,
                            self.state,
                        )
                    })
                }
            };
            if let Some(leaf) = self.leaf_of.get(&target) {
                return *leaf;
            }
            self.leaves.push(self.leaf(target));
            self.leaf_of.insert(target, self.leaves.len() - 1);
            self.leaves.len() - 1
        }
    }

    unsafe fn leaf(&self, target: *mut ResultRelInfo) -> Leaf {
        // SAFETY: the executor keeps `target` and its relation open.
        unsafe {
            let relation = (*target).ri_RelationDesc;
            let constraints = (*(*relation).rd_att).constr.as_ref();
            let frozen = if self.may_freeze { pg_sys::TABLE_INSERT_FROZEN } else { 0 };
            Leaf {
                target,
                slot: pg_sys::ExecInitExtraTupleSlot(
                    self.state,
                    (*relation).rd_att,
                    &raw const pg_sys::TTSOpsHeapTuple,
                ),
                // A table with a column added with a default counts as unlike even itself.
                map: match self.routing {
                    Some(_) => compat::column_map((*self.root.0).rd_att, (*relation).rd_att),
                    None => null_mut(),
                },
                has_generated: constraints
                    .is_some_and(|constraints| constraints.has_generated_stored),
                // Routing has checked a partition's bounds, unless the partition is the target.
                has_checks: constraints.is_some_and(|constraints| constraints.num_check > 0)
                    || self.routing.is_none() && self.root.class().relispartition,
                has_not_null: constraints.is_some_and(|constraints| constraints.has_not_null),
                options: if compat::has_new_storage(relation) {
                    pg_sys::TABLE_INSERT_SKIP_FSM | frozen
                } else {
                    0
                },
                bulk: if self.leaves.len() < most_bulk_states() {
                    pg_sys::GetBulkInsertState()
                } else {
                    null_mut()
                },
                pending: Vec::new(),
            }
        }
    }

    /// Completes and checks a row, and returns it in the leaf's layout.
    #[inline]
    unsafe fn check(&self, leaf: usize, tuple: HeapTuple) -> HeapTuple {
        let leaf = &self.leaves[leaf];
        let rebuilt = !leaf.map.is_null() || leaf.has_generated;
        // SAFETY: the steps of CopyFrom for one row.
        unsafe {
            let has_null = u32::from((*(*tuple).t_data).t_infomask) & pg_sys::HEAP_HASNULL != 0;
            if !(rebuilt || leaf.has_checks || leaf.has_not_null && has_null) {
                return tuple;
            }
            let relation = (*leaf.target).ri_RelationDesc;
            self.per_row(|| {
                if leaf.map.is_null() {
                    hold(leaf.slot, tuple);
                } else {
                    pg_sys::execute_attr_map_slot(leaf.map, self.root_slot, leaf.slot);
                }
                (*leaf.slot).tts_tableOid = (*relation).rd_id;
                if leaf.has_generated {
                    compat::ExecComputeStoredGenerated(
                        leaf.target,
                        self.state,
                        leaf.slot,
                        pg_sys::CmdType::CMD_INSERT,
                    );
                }
                if !(*(*relation).rd_att).constr.is_null() {
                    pg_sys::ExecConstraints(leaf.target, leaf.slot, self.state);
                }
                if self.routing.is_none() && self.root.class().relispartition {
                    pg_sys::ExecPartitionCheck(leaf.target, leaf.slot, self.state, true);
                }
            });
            if !rebuilt {
                return tuple;
            }
            let copy = in_memory(self.batch_memory, || pg_sys::ExecCopySlotHeapTuple(leaf.slot));
            pg_sys::ExecClearTuple(leaf.slot);
            copy
        }
    }

    unsafe fn flush(&mut self, leaf: usize, index: bool) {
        let tuples = std::mem::take(&mut self.leaves[leaf].pending);
        let leaf = &self.leaves[leaf];
        // SAFETY: a slot that claims to own its tuple is not copied on insert. The claim is dropped
        // again by `hold`, and these slots are never cleared.
        unsafe {
            while self.carriers.len() < tuples.len() {
                self.carriers.push(pg_sys::MakeTupleTableSlot(
                    null_mut(),
                    &raw const pg_sys::TTSOpsHeapTuple,
                ));
            }
            for (carrier, tuple) in self.carriers.iter().zip(&tuples) {
                hold(*carrier, *tuple);
                (**carrier).tts_flags |= SHOULD_FREE;
            }
            let (relation, command) = ((*leaf.target).ri_RelationDesc, (*self.state).es_output_cid);
            in_memory(self.batch_memory, || {
                pg_sys::table_multi_insert(
                    relation,
                    self.carriers.as_mut_ptr(),
                    tuples.len() as i32,
                    command,
                    leaf.options as i32,
                    leaf.bulk,
                );
            });
            if index && (*leaf.target).ri_NumIndices > 0 {
                for (carrier, tuple) in self.carriers.iter().zip(&tuples) {
                    hold(leaf.slot, *tuple);
                    (*leaf.slot).tts_tid = (**carrier).tts_tid;
                    (*leaf.slot).tts_tableOid = (*relation).rd_id;
                    self.per_row(|| {
                        compat::insert_index_entries(leaf.target, leaf.slot, self.state)
                    });
                }
            }
        }
    }

    pub fn close(self) {
        // SAFETY: the clean-up of CopyFrom.
        unsafe {
            for leaf in self.leaves.iter().filter(|leaf| !leaf.bulk.is_null()) {
                pg_sys::FreeBulkInsertState(leaf.bulk);
            }
            pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
            if let Some((modify, routing)) = self.routing {
                compat::ExecCleanupTupleRouting(modify, routing);
            }
            pg_sys::ExecCloseResultRelations(self.state);
            pg_sys::ExecCloseRangeTableRelations(self.state);
            pg_sys::FreeExecutorState(self.state);
            pg_sys::CommandCounterIncrement();
        }
    }
}

/// Each keeps a buffer pinned, so they must stay few beside the buffers there are.
fn most_bulk_states() -> usize {
    // SAFETY: reads two settings.
    (unsafe { pg_sys::NBuffers.min(pg_sys::num_temp_buffers) } / 4) as usize
}

/// ExecStoreHeapTuple without the call, which would cost more than the work.
///
/// # Safety
/// `slot` is a heap tuple slot that owns no tuple.
#[inline]
unsafe fn hold(slot: *mut TupleTableSlot, tuple: HeapTuple) {
    // SAFETY: as the caller promises.
    let slot = unsafe { &mut *slot.cast::<pg_sys::HeapTupleTableSlot>() };
    slot.base.tts_flags &= !(EMPTY | SHOULD_FREE);
    slot.base.tts_nvalid = 0;
    slot.tuple = tuple;
    slot.off = 0;
}
