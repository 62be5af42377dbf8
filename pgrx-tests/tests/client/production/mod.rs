//! What dsgate does to production, and how it copes with what production does.

mod foreign_targets;
mod identity;
mod locks;
mod privileges;
mod sessions;
mod topologies;
