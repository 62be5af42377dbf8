//! The functions that SQL calls. They read arguments and pass on; `sql/install` declares them.

mod anonymisation;
mod arguments;
mod configuration;
mod environment;
mod gate;
mod parameters;
mod pipeline;
mod plumbing;
mod staging;
