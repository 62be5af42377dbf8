//! Top-level transactions, for the two places that may end one: a procedure and a connected worker.

use std::ffi::CString;

use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use super::function::Call;
use super::session::{self, Role, in_memory};
use super::{catch, spi, text};
use crate::error::{Error, Result, SqlState};

/// The right to commit. A transaction is open whenever one of these exists.
pub struct Transactions {
    in_worker: bool,
}

impl Transactions {
    /// Commits what the caller has done so far, so that no job can wait for the caller's locks.
    /// Read the arguments first.
    pub fn of_procedure(call: &Call, name: &str) -> Result<Self> {
        if !call.may_commit() {
            return Err(Error::new(
                SqlState::ACTIVE_TRANSACTION,
                format!("{name} cannot run inside a transaction block"),
            )
            .with_detail("It commits its work piece by piece.")
            .with_hint("Send the CALL as a statement of its own, with autocommit on."));
        }
        session::require_read_write(&CString::new(name).map_err(Error::internal)?);
        let transactions = Self { in_worker: false };
        transactions.commit()?;
        Ok(transactions)
    }

    /// Connects this worker, which must have been started with a duty that allows it.
    pub fn of_worker(identity: &Identity) -> Result<Self> {
        // SAFETY: the first thing that a worker does with the database.
        unsafe {
            let (database, login) = (identity.database.into(), identity.login.into());
            pg_sys::BackgroundWorkerInitializeConnectionByOid(database, login, 0);
        }
        let transactions = Self { in_worker: true };
        transactions.begin();
        for Setting { name, value } in &identity.settings {
            // SAFETY: the caller's session has these values already, so they lend no privilege.
            unsafe {
                let context = pg_sys::GucContext::PGC_SUSET;
                let source = pg_sys::GucSource::PGC_S_SESSION;
                pg_sys::SetConfigOption(
                    text::to_server(name),
                    text::to_server(value),
                    context,
                    source,
                );
            }
        }
        transactions.commit()?;
        if identity.role.is_some_and(|role| role != Role::current().0) {
            return Err(Error::internal("a job could not take the caller's role"));
        }
        Ok(transactions)
    }

    /// Commits, or rolls back if that fails, and begins the next transaction.
    pub fn commit(&self) -> Result<()> {
        // SAFETY: the steps of PL/Python's commit, and of a worker's main loop.
        unsafe {
            let outcome = if self.in_worker {
                pg_sys::PopActiveSnapshot();
                catch(|| {
                    pg_sys::CommitTransactionCommand();
                    Ok(())
                })
                .inspect_err(|_| {
                    in_memory(pg_sys::CurrentMemoryContext, || pg_sys::AbortCurrentTransaction())
                })
            } else {
                pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
                let outcome = catch(|| {
                    pg_sys::SPI_commit();
                    Ok(())
                });
                pg_sys::SPI_finish();
                outcome
            };
            self.begin();
            outcome
        }
    }

    fn begin(&self) {
        // SAFETY: the new transaction has no snapshot yet, so its level may still change.
        unsafe {
            if self.in_worker {
                pg_sys::SetCurrentStatementStartTimestamp();
                in_memory(pg_sys::CurrentMemoryContext, || pg_sys::StartTransactionCommand());
                pg_sys::XactReadOnly = pg_sys::RecoveryInProgress();
            }
            // Each statement must see what the jobs have committed, whatever the role's default.
            pg_sys::XactIsoLevel = pg_sys::XACT_READ_COMMITTED as i32;
            if self.in_worker {
                pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            } else {
                pg_sys::EnsurePortalSnapshotExists();
            }
        }
    }

    /// Ends a worker's last transaction, so that its statistics are reported as it exits.
    pub fn close(self) {
        // SAFETY: consumes the only handle.
        unsafe {
            pg_sys::PopActiveSnapshot();
            pg_sys::CommitTransactionCommand();
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Setting {
    name: String,
    value: String,
}

/// Who a worker is.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    database: u32,
    /// The current role may have no right to sign in, so the worker gets there as the caller did.
    login: u32,
    role: Option<u32>,
    settings: Vec<Setting>,
}

impl Identity {
    /// The role that signed in to this session, with its own defaults.
    pub fn of_login() -> Self {
        // SAFETY: reads two globals.
        let (database, login) = unsafe { (pg_sys::MyDatabaseId, pg_sys::GetAuthenticatedUserId()) };
        Self { database: database.into(), login: login.into(), role: None, settings: Vec::new() }
    }

    /// The current role, with the settings that this session has changed.
    pub fn of_caller() -> Result<Self> {
        let mut settings: Vec<Setting> = spi::query(
            "SELECT name, setting AS value FROM pg_catalog.pg_settings
             WHERE source OPERATOR(pg_catalog.=) ANY ('{client,session}')
               AND context OPERATOR(pg_catalog.=) ANY ('{user,superuser}')
               AND name OPERATOR(pg_catalog.!~) '^(transaction_|client_encoding$|temp_buffers$)'",
            &[],
        )?;
        for name in ["session_authorization", "role"] {
            settings
                .extend(session::setting(name).map(|value| Setting { name: name.into(), value }));
        }
        Ok(Self { role: Some(Role::current().0), settings, ..Self::of_login() })
    }
}
