//! The state machines in virtual time, where assertions can be exact.
#![allow(clippy::unwrap_used)]

mod catalogue;
mod flight;
mod harness;
mod policy;
mod probe;
mod replay;
mod scenarios;
