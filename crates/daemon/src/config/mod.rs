//! A node's configuration: its file with the command line's overrides, what that means for the core
//! and for each port, and the checks of the whole.

mod loaded;

mod settings;

mod ports;

mod pulse;

mod ntp;

mod validate;

mod boundary;

mod changes;

pub use vouchtime_service::config::{AUTHORITY_FILE, KEY_FILE, ROSTER_FILE, SYSTEM_CONFIG};

pub use self::boundary::DOWNSTREAM_FOLDER;
pub(crate) use self::changes::Changes;
pub use self::loaded::Config;
pub use self::ntp::{NTS_CA_FILE, NTS_CERTIFICATE_FILE, NTS_KEY_FILE};
pub(crate) use self::ports::PortPlan;
pub(crate) use self::pulse::{PulsePlan, PulseUse};
pub use crate::schema::values::{Address, Mode};
