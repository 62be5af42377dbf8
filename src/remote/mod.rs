//! Other servers. A background worker does all network work, so that a cancel never waits for it.

mod chunks;
mod database;
mod http;
pub mod link;
pub mod postgres;
mod protocol;
pub mod records;
mod rows;
pub mod snowflake;
mod worker;

pub use database::{Database, RELATIONS_READ_QUERY, RelationRead};
