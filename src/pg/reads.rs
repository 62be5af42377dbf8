//! Tells whether a piece of work reads certain tables, be it within a function.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, QueryDesc};

use super::catch;
use crate::error::Result;

unsafe extern "C-unwind" {
    // Without pgrx's guard, so that the errors of other statements pass through unchanged.
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
}

struct Watch {
    tables: Vec<u32>,
    read: Option<u32>,
}

thread_local! {
    /// A function that is watched may run a load of its own.
    static WATCHES: RefCell<Vec<Watch>> = const { RefCell::new(Vec::new()) };
    /// Set once the hook is installed. It stays, as another library may have chained to it.
    static EARLIER_HOOK: OnceCell<pg_sys::ExecutorStart_hook_type> = const { OnceCell::new() };
}

unsafe extern "C-unwind" fn start_executor(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the planner lists the OIDs of all relations that a plan depends on. An error in the
    // last call jumps over a frame that owns nothing.
    unsafe {
        let relations = (*(*query).plannedstmt).relationOids;
        let is_read = |table: &u32| pg_sys::list_member_oid(relations, (*table).into());
        // Statements still run while the backend exits.
        let _ = WATCHES.try_with(|watches| {
            for watch in watches.borrow_mut().iter_mut().filter(|watch| watch.read.is_none()) {
                watch.read = watch.tables.iter().copied().find(is_read);
            }
        });
        let earlier = EARLIER_HOOK.with(|hook| hook.get().copied().flatten());
        earlier.unwrap_or(standard_ExecutorStart)(query, flags);
    }
}

/// Runs `work`, and names one of `tables` if any statement that it has started uses one.
pub fn among<T>(tables: &[u32], work: impl FnOnce() -> Result<T>) -> (Result<T>, Option<u32>) {
    // SAFETY: the usual way to chain a hook.
    let install = || unsafe { (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start_executor)) };
    EARLIER_HOOK.with(|hook| *hook.get_or_init(install));
    WATCHES.with_borrow_mut(|watches| watches.push(Watch { tables: tables.into(), read: None }));
    let outcome = catch(work);
    (outcome, WATCHES.with_borrow_mut(Vec::pop).and_then(|watch| watch.read))
}
