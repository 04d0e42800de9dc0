//! Takes a port's hardware timestamps into use: switches them on in the NIC, and joins the NIC's
//! clock to the node's, so that they can be read as the node's time.

use std::io;

use anyhow::{Context, Result, anyhow};
use vouchtime_linux::{
    Clock, Driver, HardwareStamping, Health, Joining, Pace, Phc, PhcOpener, Stamper, Stamping,
};
use vouchtime_service::host::user;

use crate::config::PortPlan;
use crate::host::setcap;

/// A port's hardware timestamps, once they are switched on.
#[derive(Clone)]
pub(super) struct Hardware {
    pub(super) stamping: HardwareStamping,
    stamper: Stamper,
    pub(super) driver: Driver,
}

/// Opens `/dev/ptpN`, the clock of the interface `name`.
pub(crate) fn open_phc(
    opener: Option<&PhcOpener>,
    phc: u32,
    may_write: bool,
    name: &str,
) -> Result<Phc> {
    let opened =
        opener.map_or(Err(io::ErrorKind::Unsupported.into()), |opener| opener.open(phc, may_write));
    let remedy = match opened.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::PermissionDenied) => {
            format!(" (`sudo chown {} /dev/ptp{phc}` allows it)", user())
        }
        _ => String::new(),
    };
    opened.with_context(|| format!("cannot open /dev/ptp{phc}, the clock of {name}{remedy}"))
}

/// A warning for a port that is to have software timestamps behind a PHY that another program has
/// left stamping. Only hardware timestamps say what it has written into a message.
pub(crate) fn left_stamping(port: &PortPlan) -> Option<String> {
    let is_in_software =
        !port.allows_hardware || port.stamping.is_some_and(|kind| kind != Stamping::Hardware);
    let name = &port.interface;
    let hardware = HardwareStamping::discover(name, port.transport)?;
    (is_in_software && hardware.is_on() && Driver::of(hardware.phc) == Driver::BroadcomPhy).then(|| {
        format!("the PHY of {name} is left stamping, and so spoils our answers to plain peer delay: run `sudo hwstamp_ctl -i {name} -t 0 -r 0`")
    })
}

impl Hardware {
    /// Absent if the interface has none. `pace` is that of its last clock, if the driver removed
    /// it.
    pub(super) fn start(
        plan: &PortPlan,
        clock: &mut Clock,
        opener: Option<&PhcOpener>,
        pace: Option<Pace>,
        may_steer: bool,
    ) -> Result<Option<Self>> {
        let name = &plan.interface;
        let found = HardwareStamping::discover(name, plan.transport);
        let Some(stamping) = found.filter(|_| plan.allows_hardware) else { return Ok(None) };
        let phc = stamping.phc;
        let stamper = stamping.switch_on().map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!(
                "hardware timestamps on {name} need the capability CAP_NET_ADMIN: run `{}`",
                setcap(plan.program)
            ),
            _ => anyhow!("cannot switch on hardware timestamps on {name}: {error}"),
        })?;
        let device = open_phc(opener, phc, may_steer, name)?;
        let driver = device.driver();
        if clock.health(phc).is_none_or(|health| health == Health::Gone) {
            let mut joining = Joining::default();
            joining.only_follows = plan.only_follows;
            joining.pace = pace.filter(|_| stamper == Stamper::Fixed);
            let joined = clock.join(phc, Box::new(device), joining);
            joined.with_context(|| format!("cannot read /dev/ptp{phc}, the clock of {name}"))?;
        }
        Ok(Some(Self { stamping, stamper, driver }))
    }

    /// Whether a bond has changed to a port with another clock. It tells nobody when it does.
    pub(super) fn is_superseded(&self, plan: &PortPlan) -> bool {
        self.stamper == Stamper::Bond
            && HardwareStamping::discover(&plan.interface, plan.transport)
                .is_some_and(|now| now.phc != self.stamping.phc)
    }
}
