//! Locks. All but the probe are held until the transaction ends.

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
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.into(),
            locktag_field2: (key >> 32) as u32,
            locktag_field3: key as u32,
            locktag_field4: 1,
            locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        };
        pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as i32, false, false);
        let outcome = work(key as i64);
        pg_sys::LockRelease(&tag, pg_sys::ExclusiveLock as i32, false);
        outcome
    }
}
