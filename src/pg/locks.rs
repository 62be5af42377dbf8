//! Locks. Those on tables are held until the transaction ends.

use pgrx::pg_sys;

use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub enum Strength {
    /// As SELECT.
    Read = pg_sys::AccessShareLock as isize,
    /// As INSERT.
    Write = pg_sys::RowExclusiveLock as isize,
    /// As ATTACH PARTITION, which lets readers and writers in.
    KeepPartitions = pg_sys::ShareUpdateExclusiveLock as isize,
    /// As TRUNCATE.
    Replace = pg_sys::AccessExclusiveLock as isize,
}

pub fn table(oid: u32, strength: Strength) {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::LockRelationOid(oid.into(), strength as i32) }
}

/// Takes the lock of a replacing load, unless it would have to wait.
pub fn try_replace(oid: u32) -> bool {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(oid.into(), Strength::Replace as i32) }
}

/// Makes loads of one table take turns, without holding up any other statement.
pub fn load_turn(table: u32) {
    // PostgreSQL itself locks relations by another kind of tag, so this one is free.
    // SAFETY: any object may be locked.
    unsafe {
        pg_sys::LockDatabaseObject(
            pg_sys::RelationRelationId,
            table.into(),
            0,
            pg_sys::ExclusiveLock as i32,
        )
    }
}

/// Runs `work` while this backend holds the advisory lock with a random key.
pub fn with_probe<T>(work: impl FnOnce(i64) -> Result<T>) -> Result<T> {
    let mut key = 0_u64;
    // SAFETY: fills the eight bytes of `key`. The tag is that of pg_advisory_lock(bigint), and an
    // abort releases it if `work` raises.
    unsafe {
        if !pg_sys::pg_strong_random((&raw mut key).cast(), size_of::<u64>()) {
            return Err(Error::internal("no random numbers"));
        }
        key >>= 1;
        let tag = advisory_tag(key, 1);
        pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as i32, false, false);
        let outcome = work(key as i64);
        pg_sys::LockRelease(&tag, pg_sys::ExclusiveLock as i32, false);
        outcome
    }
}

/// Runs `work`, which may commit, unless another session is refreshing this database.
pub fn with_refresh_lock<T>(work: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
    // SQL's advisory functions use only the kinds 1 and 2, so they cannot take or release this one.
    let (tag, mode) =
        (advisory_tag(u64::from_be_bytes(*b"\0\0dsgate"), 3), pg_sys::ExclusiveLock as i32);
    // SAFETY: a session lock, released on every path but the session's end.
    unsafe {
        let taken = pg_sys::LockAcquire(&tag, mode, true, true)
            == pg_sys::LockAcquireResult::LOCKACQUIRE_OK;
        taken.then(|| {
            let outcome = super::catch(work);
            pg_sys::LockRelease(&tag, mode, true);
            outcome
        })
    }
}

fn advisory_tag(key: u64, kind: u16) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: reads a global.
        locktag_field1: unsafe { pg_sys::MyDatabaseId }.into(),
        locktag_field2: (key >> 32) as u32,
        locktag_field3: key as u32,
        locktag_field4: kind,
        locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    }
}
