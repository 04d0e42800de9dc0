//! The daemons that keep time: their configuration, the driver between the kernel and the state
//! machine of `vouchtime-clock`, and what they print. [`gateway`] has the same for a gateway, and
//! [`identity`] for the key server and the proxy. What any daemon needs is in `vouchtime-service`.
//!
//! A program's whole `main` is one call of [`main`]. Other tools use this crate to check a
//! configuration, and to read what a daemon prints:
//!
//! ```
//! use vouchtime_daemon::Line;
//! use vouchtime_daemon::config::Config;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("node.toml");
//! std::fs::write(&path, "node.role = 'slave'\nport = [{ interface = 'eth0' }]")?;
//! let config = Config::load(&path, &["ptp.domain=7".into()])?;
//! config.validate()?;
//! assert_eq!(config.domain_and_vlan().0, 7);
//!
//! let line: Line = serde_json::from_str(r#"{"event":"port","port":"eth0","state":"faulty"}"#)?;
//! assert_eq!(line.to_string(), "port eth0 is faulty");
//! # anyhow::Ok(())
//! ```

// Each module uses only those before it.
mod program;

mod host;

mod header;

mod schema;

pub mod config;

mod descriptors;

mod enrolment;

mod confine;

mod alarm;

mod output;

mod status;

mod management;

mod flood;

mod port;

mod steering;

mod chrony;

mod ntp;

mod workers;

mod evidence;

mod chronicle;

mod host_time;

mod monitor;

pub mod gateway;

pub mod identity;

mod driver;

mod cli;

pub use alarm::Alarm;
pub use cli::{
    Arguments, boundary_clock, boundary_command, command, main, run, run_boundary_clock,
};
pub use confine::Demands;
pub use enrolment::Enrolment;
pub use evidence::{Refused, evidence_files};
#[doc(hidden)]
pub use host::now;
pub use ntp::{NtsClient, nts_trust};
pub use output::{CrossCheck, Guaranteed, HopLine, Line, Sample, Standing};
pub use port::BRIDGE_RULE;
pub use program::Program;
pub use schema::nts_server::NtsServer;
pub use status::{Cost, LinkReport, NtpReport, PortReport, Report};
pub use vouchtime_service::cli::exit;
pub use vouchtime_service::enrolment::{Access, further_key_file, key_files};
pub use vouchtime_service::host::system_rng;
