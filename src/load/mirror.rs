//! A mirror is a replacing load that no user trigger or rule sees.

use serde::Deserialize;

use super::{Loader, Target};
use crate::action::LoadMode;
use crate::catalog::tables::Table;
use crate::dialect::array;
use crate::error::{Error, Result, SqlState};
use crate::pg::{spi, storage};

/// Up to this size, deleting the rows is cheaper than making and syncing new files. Dead rows count,
/// so a table that nobody vacuums gets new files before it grows further.
const MOST_PAGES_TO_DELETE: u32 = 16;

#[derive(Clone, Copy, Deserialize)]
pub struct Mirror {
    /// Whether it has a trigger or rule that the load would otherwise run.
    pub bypasses: bool,
    may_bypass: bool,
    /// Whether its former rows may lie in its file until VACUUM.
    #[serde(skip)]
    may_keep_files: bool,
}

impl Target {
    pub fn lock_for_mirror(table: &Table) -> Result<Self> {
        let mut target = Self::lock(table, LoadMode::Replace)?;
        // Whoever has the TRIGGER privilege could replace the triggers anyway.
        let mirror: Mirror = spi::one(spi::catalog(
            "SELECT count(*) > 0 AS bypasses, coalesce(bool_and(has_table_privilege($2::oid, 'TRIGGER')), true) AS may_bypass
             FROM (SELECT FROM pg_trigger
                   WHERE tgrelid = ANY ($1::oid[]) AND NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 36 <> 0
                   UNION ALL
                   SELECT FROM pg_rewrite WHERE ev_class = $2::oid AND ev_type = '3') AS bypassed",
            &[&array(target.member_oids()), &table.oid],
        )?)?;
        target.mirror = Some(mirror);
        if !mirror.may_bypass {
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for table {}", table.name))
                .with_hint("A copy fires none of the table's triggers and rules, and so needs the TRIGGER privilege."));
        }
        if mirror.bypasses && target.loader(false)? == Loader::Planner {
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("cannot load {} without its triggers and rules", table.name))
                .with_detail("Its rows must go through INSERT, because of its storage, its policies or column privileges.")
                .with_hint("Disable them for the copy, or exclude the table."));
        }
        Ok(target)
    }

    /// Never for a table that is masked, whose former rows may be raw.
    pub fn allow_deleting(&mut self) {
        self.mirror.iter_mut().for_each(|mirror| mirror.may_keep_files = true);
    }

    /// Empties the table by deleting its rows, if that is allowed and cheaper.
    pub(super) fn try_deleting(&self) -> bool {
        self.mirror.is_some_and(|mirror| mirror.may_keep_files)
            && self.members.iter().all(|member| member.is_heap)
            && storage::delete_if_small(self.table.oid, MOST_PAGES_TO_DELETE)
    }

    pub(super) fn bypasses_triggers(&self) -> bool {
        self.mirror.is_some_and(|mirror| mirror.bypasses)
    }
}
