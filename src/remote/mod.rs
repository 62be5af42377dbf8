//! Other servers. A background worker does all network work, so that a cancel never waits for it.

#[allow(dead_code)]
mod chunks;
mod database;
#[allow(dead_code)]
mod http;
pub mod link;
pub mod postgres;
mod protocol;
#[allow(dead_code)]
mod rows;
pub mod snowflake;
mod worker;

pub use database::{Database, RELATIONS_READ_QUERY, RelationRead};
