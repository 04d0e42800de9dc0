//! The state machines in virtual time, where assertions can be exact.
#![allow(clippy::unwrap_used)]

mod boundary;
mod calibration;
mod catalogue;
mod devices;
mod election;
mod field;
mod flight;
mod floods;
mod gateway;
mod guarantee;
mod hardware;
mod harness;
mod keys;
mod lanes;
mod modes;
mod paths;
mod policy;
mod probe;
mod profiles;
mod pulses;
mod quorum;
mod replay;
mod routers;
mod scenarios;
mod sites;
mod sources;
mod statements;
mod survey;
mod switches;
mod unicast;
mod unsigned;
