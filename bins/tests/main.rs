//! The installed programs, run as a user runs them.
//!
//! Those that need a network make a private one, so they need user namespaces. They wait for
//! conditions and not for times, so that a busy machine only makes them slower.
#![allow(clippy::unwrap_used)]

mod attacks;
mod audit;
mod boundary;
mod compatibility;
mod daemons;
mod demo;
mod diagnosis;
mod faults;
mod gateway;
mod guarantee;
mod harness;
mod history;
mod identity;
mod import;
mod keys;
mod network;
mod nts;
mod operation;
mod outlets;
mod pipes;
mod plan;
mod revocations;
mod routers;
mod running;
mod setup;
mod simulate;
mod slips;
mod survey;
mod travel;
mod trust;
mod tutorial;
