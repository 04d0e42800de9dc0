//! A network in virtual time, repeatable from a seed, and the attacks to run on it.
//!
//! The nodes are `vouchtime-clock`'s own state machines. The simulator knows every clock's true
//! error, so it can hold each claimed bound against the truth.
//!
//! Syncs are held on their way to the slave for two seconds. It refuses them, and keeps its time:
//!
//! ```
//! use vouchtime_sim::{Scenario, Simulation};
//! use vouchtime_wire::Span;
//!
//! let text = r#"
//!     duration = "20s"
//!     hops = 1
//!     settings = { log-sync-interval = -2 }
//!     attack = [{ name = "hold-sync", link = ["tc1", "pmu1"], start = "15s", end = "17s" }]
//! "#;
//! let scenario = Scenario::parse("example".as_ref(), text)?;
//! let outcome = Simulation::new(&scenario, 1).run(&mut ());
//!
//! assert!(outcome.rejected > 0 && outcome.true_error_max < Span::micros(5));
//! assert_eq!(outcome.bound_violations, 0);
//! # Ok::<(), String>(())
//! ```

// In layers: each module uses only those before it.
pub mod attack;

mod outcome;

mod scenario;

mod ideal;

mod oscillator;

mod nic;

mod network;

mod truth;

mod recorder;

mod simulation;

mod meter;

mod crowd;

mod rival;

#[doc(hidden)]
pub mod gateway;

#[doc(hidden)]
pub use crowd::Crowd;
#[doc(hidden)]
pub use meter::Meter;
pub use outcome::{Alarm, Outcome, Point};
#[doc(hidden)]
pub use rival::Rivalry;
pub use scenario::{START, Scenario, Signatures};
pub use simulation::{Observer, Simulation, Step};
