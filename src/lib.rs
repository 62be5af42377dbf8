//! dsgate loads warehouse tables from production instead of from their sources.
//! docs/architecture.md maps these modules.

mod action;
mod anonymisation;
mod api;
mod catalog;
mod connection;
mod dialect;
mod environment;
mod errand;
mod error;
mod gate;
mod import;
mod jobs;
mod load;
mod modules;
mod pg;
mod pipeline;
mod records;
mod remote;
mod run_log;
mod schema;
mod staging;
mod transfer;
mod wire;
