//! Local facts: tables, connections, rules, settings, modules and the run log.

pub mod approvals;
pub mod connections;
pub mod copy_filters;
pub mod listing;
pub mod mask_key;
pub mod modules;
pub mod parameters;
pub mod pipeline;
pub mod refreshes;
pub mod rules;
pub mod runs;
pub mod settings;
pub mod snowflake;
pub mod tables;
