//! Other servers. A background worker does all network work, so that a cancel never waits for it.

mod database;
#[allow(dead_code)]
mod chunks;
#[allow(dead_code)]
mod http;
mod link;
pub mod postgres;
mod protocol;
#[allow(dead_code)]
mod rows;
mod worker;

pub use database::Database;
