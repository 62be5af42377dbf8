//! The functions that SQL calls. They read arguments and pass on; `sql/install` declares them.

mod configuration;
mod gate;
mod plumbing;
