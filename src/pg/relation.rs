//! Local relations: finding, opening and privileges.

use pgrx::pg_sys::{self, Oid};

use super::locks::Strength;
use super::session::Role;
use super::{list, text};
use crate::dialect::TableName;
use crate::error::{Error, Result, SqlState};

/// By its exact name, without a lock or a privilege check.
pub fn find(table: &TableName) -> Option<u32> {
    // SAFETY: catalog look-ups.
    let oid = unsafe {
        let schema = pg_sys::LookupNamespaceNoError(text::to_server(&table.schema));
        pg_sys::get_relname_relid(text::to_server(&table.name), schema)
    };
    (oid != Oid::INVALID).then(|| oid.into())
}

pub fn owner(table: u32) -> Result<Role> {
    // SAFETY: the cache entry is a pg_class row, and is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(
            pg_sys::SysCacheIdentifier::RELOID as i32,
            Oid::from(table).into(),
        );
        if row.is_null() {
            return Err(dropped());
        }
        let owner = (*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_class>()).relowner;
        pg_sys::ReleaseSysCache(row);
        Ok(Role(owner.into()))
    }
}

pub fn dropped() -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, "the table was dropped meanwhile")
        .with_hint("Run the action again.")
}

#[derive(Clone, Copy, Debug)]
pub enum Privilege {
    Select = pg_sys::ACL_SELECT as isize,
    Insert = pg_sys::ACL_INSERT as isize,
    Update = pg_sys::ACL_UPDATE as isize,
    Delete = pg_sys::ACL_DELETE as isize,
    Truncate = pg_sys::ACL_TRUNCATE as isize,
}

impl Privilege {
    pub fn on_table(self, table: u32, role: Role) -> bool {
        // SAFETY: a catalog look-up.
        unsafe {
            pg_sys::pg_class_aclcheck(table.into(), role.oid(), self as _)
                == pg_sys::AclResult::ACLCHECK_OK
        }
    }

    pub fn on_any_column(self, table: u32, role: Role) -> bool {
        let any = pg_sys::AclMaskHow::ACLMASK_ANY;
        // SAFETY: a catalog look-up.
        self.on_table(table, role)
            || unsafe {
                pg_sys::pg_attribute_aclcheck_all(table.into(), role.oid(), self as _, any)
                    == pg_sys::AclResult::ACLCHECK_OK
            }
    }
}

/// Whether policies apply to `role`.
pub fn has_row_security(table: u32, role: Role) -> bool {
    // SAFETY: a catalog look-up.
    unsafe {
        pg_sys::check_enable_rls(table.into(), role.oid(), true)
            == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}

/// For each column of a view, the relation and column number that it shows unchanged.
pub fn view_sources(view: u32) -> Vec<Option<(u32, i16)>> {
    let relation = Relation::open(view, Strength::Read);
    // SAFETY: raises unless it is a view. The query belongs to the open relation.
    unsafe {
        let targets =
            list::pointers::<pg_sys::TargetEntry>((*pg_sys::get_view_query(relation.0)).targetList);
        let source = |target: &pg_sys::TargetEntry| {
            (target.resorigcol > 0).then(|| (target.resorigtbl.into(), target.resorigcol))
        };
        let sources = targets
            .into_iter()
            .map(|target| &*target)
            .filter(|target| !target.resjunk)
            .map(source)
            .collect();
        // Keeping it would make a later, stronger lock an upgrade, on which two loads deadlock.
        pg_sys::UnlockRelationOid(view.into(), Strength::Read as i32);
        sources
    }
}

/// An open relation. Its lock stays when it is dropped.
pub(super) struct Relation(pub pg_sys::Relation);

impl Relation {
    pub fn open(oid: u32, strength: Strength) -> Self {
        // SAFETY: raises if there is no such relation.
        Self(unsafe { pg_sys::relation_open(oid.into(), strength as i32) })
    }

    pub fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: valid while the relation is open.
        unsafe { &*(*self.0).rd_rel }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: opened once, in this subtransaction.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as i32) }
        }
    }
}
