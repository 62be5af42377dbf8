//! The client tests, a module for each topic. They share one binary, so they link once and share
//! their clusters.

mod harness;
