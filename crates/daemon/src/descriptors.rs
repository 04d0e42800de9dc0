//! How the process's file descriptors are shared out. Time and trust come first: clients get only
//! what is left when every port, clock and file of ours is open at once.

use vouchtime_linux::process;

use crate::config::Config;

/// For the runtimes, the output, the keys, the roster, the state and the sockets that listen.
const OWN: usize = 49;
/// For an alarm command's pipes, ClockBound's files, or the page's socket.
const PER_EXTRA: usize = 3;
/// Its sockets, their filters and its clock, and those of its next opening.
const PER_PORT: usize = 11;
/// For an NTS server that we ask, and the lookup of its name.
const PER_SERVER: usize = 3;

/// How many connections the clients of each service may hold.
pub(crate) struct ClientShares {
    pub(crate) status: usize,
    pub(crate) site: usize,
    pub(crate) key_exchange: usize,
}

impl ClientShares {
    pub(crate) fn of(config: &Config) -> Self {
        let file = &config.file;
        let extras = [
            !file.alarms.command.is_empty(),
            file.clockbound.path.is_some(),
            file.web.listen.is_some(),
        ];
        let own = OWN
            + PER_EXTRA * extras.into_iter().filter(|own| *own).count()
            + PER_PORT * config.port_plans().len()
            + PER_SERVER * config.file.nts.servers.0.len();
        let halves = 1 + usize::from(config.is_upstream() || config.is_downstream());
        let spare = (process::raise_descriptor_limit() / halves).saturating_sub(own);
        let (status, site) = (spare / 4, if config.collects() { spare / 8 } else { 0 });
        Self { status, site, key_exchange: (spare - status - site).max(1) }
    }
}
