//! One port of the node. Its interface may come, go and change at any time, and the port follows:
//! it opens its sockets with the best timestamps that work, and falls back when those fail.

mod counts;

mod hardware;

mod queue;

mod tally;

mod retry;

mod sockets;

use std::cell::RefMut;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use vouchtime_auth::Role;
use vouchtime_clock::{Attachment, Carrier};
use vouchtime_linux::{
    Clock, Driver, Health, Link, Pace, PhcOpener, SocketOptions, Stamping, Timing,
};
use vouchtime_wire::{MacAddr, Packet};

pub(crate) use self::counts::{Counts, Unsent, count};
use self::hardware::Hardware;
pub(crate) use self::hardware::{left_stamping, open_phc};
pub(crate) use self::queue::Queue;
use self::retry::{Retry, WAITS};
use self::sockets::Sockets;
pub(crate) use self::sockets::{Door, Input, Inputs, Opening, Sending};
pub(crate) use self::tally::{Direction, Flaw};
use self::tally::{Tally, Verdict};
use crate::config::PortPlan;
use crate::output::{Line, Output};
use crate::schema::values::Timestamps;

/// A port that cannot be opened at all is tried this often.
const REOPEN: Duration = Duration::from_secs(2);

/// What stops a bridge from forwarding an uncorrected copy of every Sync.
pub const BRIDGE_RULE: &str = "sudo nft 'add table bridge vouchtime; \
    add chain bridge vouchtime forward { type filter hook forward priority 0; }; \
    add rule bridge vouchtime forward ether daddr 01:1b:19:00:00:00 drop'";

/// What a port borrows from the driver in order to change.
pub(crate) struct Resources<'a> {
    pub(crate) clock: RefMut<'a, Clock>,
    pub(crate) opener: Option<&'a PhcOpener>,
    /// Whether a PHC is to be opened for steering, and not only for reading.
    pub(crate) may_steer: bool,
    pub(crate) inputs: &'a Inputs,
    pub(crate) output: &'a mut Output,
}

struct Open {
    sockets: Sockets,
    stamping: Stamping,
    hardware: Option<Hardware>,
    /// By [`Direction`].
    tallies: [Tally; 2],
}

pub(crate) struct Port {
    plan: PortPlan,
    index: usize,
    link: Option<Link>,
    open: Option<Open>,
    openings: u32,
    phc: Option<u32>,
    /// What was known of the oscillator of the last that its driver removed.
    pace: Option<Pace>,
    retry: Retry,
    /// What the node was last told.
    told: Option<Attachment>,
    pub(crate) counts: Counts,
}

impl Port {
    pub(crate) fn new(index: usize, plan: PortPlan) -> Self {
        let retry = Retry::default();
        Self {
            plan,
            index,
            link: None,
            open: None,
            openings: 0,
            phc: None,
            pace: None,
            retry,
            told: None,
            counts: Counts::default(),
        }
    }

    pub(crate) fn plan(&self) -> &PortPlan {
        &self.plan
    }

    pub(crate) fn opening(&self) -> Opening {
        (self.index, self.openings)
    }

    /// Its NIC's clock. That outlasts the carrier, so that a clock in holdover keeps its
    /// oscillator.
    pub(crate) fn phc(&self) -> Option<u32> {
        self.phc
    }

    /// How the port stands, if that is news to the node.
    pub(crate) fn take_change(&mut self) -> Option<Attachment> {
        let own = self.link.as_ref().map_or(MacAddr::zero(), |link| link.interface.mac);
        let carrier = match (&self.open, self.link.as_ref().and_then(|link| link.bridged)) {
            (None, _) => Carrier::Down,
            (_, Some(false)) => Carrier::Blocked,
            _ => Carrier::Forwarding,
        };
        let is_hardware = self.timestamps() == Some(Timestamps::Hardware);
        let mut attachment =
            Attachment::new(self.plan.address.unwrap_or(own), carrier, is_hardware);
        attachment.is_version_2_0_only = self.is_version_2_0_only();
        (self.told.replace(attachment) != Some(attachment)).then_some(attachment)
    }

    /// Takes the host's interfaces as they are now. After an error the port is closed, and will be
    /// tried again.
    pub(crate) fn update(&mut self, links: &[Link], with: &mut Resources) -> Result<()> {
        let link = links.iter().find(|link| link.interface.name == self.plan.interface);
        let before = std::mem::replace(&mut self.link, link.cloned());
        let is_bridged = |link: Option<&Link>| link.is_some_and(|link| link.bridged.is_some());
        let name = &self.plan.interface;
        if self.plan.role == Role::TransparentClock
            && is_bridged(link)
            && !is_bridged(before.as_ref())
        {
            with.output.warn(format!(
                "{name} is in a bridge, which forwards an uncorrected copy of every Sync unless this has been run: {BRIDGE_RULE}"
            ));
        }
        let identity = |link: &Link| {
            (link.interface.clone(), link.incarnation, link.has_carrier, link.carrier_changes)
        };
        let is_first = self.told.is_none();
        if !is_first && before.as_ref().map(identity) == link.map(identity) {
            return Ok(());
        }
        self.open = None;
        self.retry = Retry::default();
        let warning = match link {
            Some(link) if link.has_carrier => return self.reopen(Stamping::Hardware, with),
            Some(link) if link.interface.is_up => format!("{name} has no carrier: check its cable"),
            Some(_) => format!("interface {name} is down: run `sudo ip link set {name} up`"),
            None => {
                self.phc = None;
                self.pace = None;
                let names =
                    Vec::from_iter(links.iter().map(|link| &*link.interface.name)).join(", ");
                format!(
                    "there is no interface {name:?}, so its port waits for one: choose from those of `ip link` ({names}) with `-i NAME`"
                )
            }
        };
        with.output.warn(warning);
        Ok(())
    }

    /// Follows its clock, counts lost timestamps, and gives up a kind that does not work. Call it
    /// several times a second.
    pub(crate) fn tick(&mut self, with: &mut Resources) -> Result<()> {
        let name = self.plan.label.clone();
        let now = Instant::now();
        if self.release_removed_clock(&with.clock) && self.open.take().is_some() {
            // Its interface has most likely gone down, and that news is on its way.
            self.retry.set(Some(now));
            return Ok(());
        }
        if self.retry.take_due(now) || self.is_superseded() {
            return self.reopen(Stamping::Hardware, with);
        }
        let Some(open) = &mut self.open else { return Ok(()) };
        if let Some(phc) = self.phc.filter(|phc| with.clock.is_broken(*phc)) {
            return self
                .fall_back(format!("/dev/ptp{phc}, the clock of {name}, does not run"), with);
        }
        self.retry.observe(open.hardware.is_some(), &open.tallies);
        let [received, transmitted] = &mut open.tallies;
        let lost = open.sockets.sender.take_lost();
        transmitted.flawed(Flaw::Missing, lost, now);
        let transmit = transmitted.verdict(Direction::Transmit, now);
        // No other kind takes the place of the kernel's own receive timestamps.
        let receive = received.verdict(Direction::Receive, now).filter(|_| open.hardware.is_some());
        match Some("transmit").zip(transmit).or(Some("receive").zip(receive)) {
            Some((way, Verdict::Stopped)) => {
                with.output.warn(format!(
                    "{name} has stopped giving {way} timestamps, so it is set up anew"
                ));
                self.reopen(Stamping::Hardware, with)
            }
            Some((way, Verdict::Never(Flaw::Missing))) => {
                self.fall_back(format!("{name} gives no {way} timestamps (see `ethtool -T`)"), with)
            }
            Some((way, Verdict::Never(Flaw::Foreign))) => {
                let phc = self.phc.unwrap_or_default();
                self.fall_back(format!("the {way} timestamps of {name} are not from /dev/ptp{phc}, the clock that it names"), with)
            }
            None => {
                let message =
                    format!("skipped a message whose transmit timestamp never came on {name}");
                (lost > 0).then(|| with.output.report(Line::Notice { message, count: lost }));
                Ok(())
            }
        }
    }

    pub(crate) fn timestamps(&self) -> Option<Timestamps> {
        self.open.as_ref().map(|open| open.stamping.into())
    }

    /// Counts a timestamp of an event message, which is good unless it has a `flaw`.
    pub(crate) fn count(&mut self, direction: Direction, flaw: Option<Flaw>) {
        let Some(open) = &mut self.open else { return };
        let tally = &mut open.tallies[direction as usize];
        match flaw {
            Some(flaw) => tally.flawed(flaw, 1, Instant::now()),
            None => tally.good(),
        }
    }

    /// The clock that takes its timestamps, while it is open.
    pub(crate) fn stamping_clock(&self) -> Option<u32> {
        self.hardware().map(|hardware| hardware.stamping.phc)
    }

    /// Whether its timestamps now come from another clock than that.
    pub(crate) fn is_superseded(&self) -> bool {
        self.hardware().is_some_and(|hardware| hardware.is_superseded(&self.plan))
    }

    /// Whether its hardware spoils every event message whose minorVersionPTP is not 0.
    pub(crate) fn is_version_2_0_only(&self) -> bool {
        self.hardware().is_some_and(|hardware| hardware.driver == Driver::BroadcomPhy)
    }

    /// Whether its hardware writes each transmit timestamp into the message too.
    pub(crate) fn overwrites(&self) -> bool {
        let by_driver = |hardware: &Hardware| hardware.driver == Driver::BroadcomPhy;
        self.hardware().is_some_and(|hardware| self.plan.overwrites.unwrap_or(by_driver(hardware)))
    }

    /// `sending` comes back at once where the timestamp is a reading of the clock.
    pub(crate) fn send(
        &mut self,
        packet: Packet<'_>,
        sending: Option<Sending>,
    ) -> Result<Option<(Sending, Timing)>, Unsent> {
        let (open, mtu) = self.open.as_ref().zip(self.mtu()).ok_or(Unsent::Closed)?;
        let sent = open.sockets.sender.send_packet(packet, sending);
        let sent = sent.map_err(|error| self.counts.failed(error, mtu, Instant::now()))?;
        count(&mut self.counts.sent, packet.payload);
        Ok(sent.and_then(|(sending, stamp)| Some((sending, Timing::Host(stamp.host()?)))))
    }

    /// Whether the last message has reached its interface, and does not wait for its host to be found.
    pub(crate) fn has_left(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.sockets.sender.has_left())
    }

    /// Has the kernel pass all frames with these tickets, if they have changed, and so much of the rest.
    pub(crate) fn sieve(&mut self, tickets: Option<&[u32]>, share: Option<f64>) -> io::Result<()> {
        let Some(Open { sockets, .. }) = &mut self.open else { return Ok(()) };
        tickets.into_iter().try_for_each(|tickets| sockets.expect(tickets))?;
        share.into_iter().try_for_each(|share| sockets.sample(share))
    }

    pub(crate) fn mtu(&self) -> Option<u32> {
        self.link.as_ref().map(|link| link.mtu)
    }

    fn hardware(&self) -> Option<&Hardware> {
        self.open.as_ref()?.hardware.as_ref()
    }

    /// Lets go of a clock that its driver has removed, and says whether there was one.
    fn release_removed_clock(&mut self, clock: &Clock) -> bool {
        let gone = self.phc.take_if(|phc| clock.health(*phc) == Some(Health::Gone));
        self.pace = gone.map_or(self.pace, |phc| clock.pace(phc));
        gone.is_some()
    }

    fn fall_back(&mut self, why: String, with: &mut Resources) -> Result<()> {
        // A PHY that is left on would go on writing its time into our messages. If it cannot be
        // switched off, software timestamps work all the same.
        let phy = self.hardware().filter(|hardware| hardware.driver == Driver::BroadcomPhy);
        let _ = phy.map(|hardware| hardware.stamping.switch_off());
        let (next, kind) = match self.open.take().map(|open| open.stamping) {
            Some(Stamping::Hardware) => (Stamping::Software, "software timestamps"),
            _ => (Stamping::ClockRead, "reading the clock as it sends, with a wider bound"),
        };
        self.phc = None;
        if self.plan.stamping.is_some() {
            self.retry.set(Some(Instant::now() + WAITS[0]));
            bail!("{why}, and clock.timestamps allows no other kind");
        }
        with.output.warn(format!("{why}, so it falls back to {kind}"));
        let result = self.reopen(next, with);
        // A driver that has never stamped will not start; hardware may.
        if next == Stamping::Software || self.retry.has_failed() {
            self.retry.back_off(Instant::now());
        }
        result
    }

    /// Opens the sockets with the best timestamps that there are, from `best` down.
    fn reopen(&mut self, best: Stamping, with: &mut Resources) -> Result<()> {
        self.open = None;
        self.retry.set(None);
        let result = self.try_open(self.plan.stamping.unwrap_or(best), with);
        result.inspect_err(|_| self.retry.set(Some(Instant::now() + REOPEN)))
    }

    fn try_open(&mut self, mut stamping: Stamping, with: &mut Resources) -> Result<()> {
        let Some(link) = self.link.clone() else { return Ok(()) };
        let name = &link.interface.name;
        let vlan = self.plan.vlan;
        if let Some(own) = link.vlan {
            ensure!(
                vlan == 0 || vlan == own,
                "{name} is a device of VLAN {own}, but ptp.vlan is {vlan}"
            );
        }
        let mut hardware = None;
        if stamping == Stamping::Hardware {
            self.phc.into_iter().for_each(|phc| with.clock.wake(phc));
            self.release_removed_clock(&with.clock);
            self.phc = None;
            match Hardware::start(
                &self.plan,
                &mut with.clock,
                with.opener,
                self.pace,
                with.may_steer,
            ) {
                Ok(None) if self.plan.stamping.is_some() => {
                    bail!("{name} has no hardware timestamps for PTP: see `ethtool -T {name}`")
                }
                Ok(started) => hardware = started,
                Err(error) if self.plan.stamping.is_some() => return Err(error),
                Err(error) => {
                    with.output.warn(format!("{error:#}; until then it has software timestamps"));
                    self.retry.back_off(Instant::now());
                }
            }
            self.phc = hardware.as_ref().map(|hardware| hardware.stamping.phc);
            stamping = self.phc.map_or(Stamping::Software, |_| stamping);
        }

        let mut options = SocketOptions::new(self.plan.transport, stamping);
        options.address = self.plan.address;
        options.peer = self.plan.peer;
        options.dscp = self.plan.dscp;
        options.multicast_ttl = self.plan.multicast_ttl;
        options.is_tagging = link.vlan.is_some();
        options.has_unknown_vlan = vlan != 0 && link.vlan.is_none();
        self.openings += 1;
        let sockets = Sockets::open(options, &link.interface, self.opening(), with.inputs)
            .map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => self.plan.lacks_capability(),
                _ => anyhow!("cannot open a socket on {name}: {error}"),
            })?;
        let tallies = Default::default();
        self.open = Some(Open { sockets, stamping, hardware, tallies });
        let port = self.plan.label.clone();
        let timestamps = Timestamps::from(stamping).to_string();
        with.output.print(&Line::Timestamps { port, timestamps, phc: self.phc });
        Ok(())
    }
}
