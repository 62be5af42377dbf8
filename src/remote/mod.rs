//! Other servers. A background worker does all network work, so that a cancel never waits for it.

mod database;
mod link;
pub mod postgres;
mod protocol;
mod worker;

pub use database::Database;
