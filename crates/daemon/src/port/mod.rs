//! One port's sockets. They follow its interface, which may come, go and change at any time.

mod hardware;
mod plan;
mod queue;
mod tally;

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use vouchtime_auth::Role;
use vouchtime_clock::{Attachment, Carrier, Token};
use vouchtime_linux::{
    Clock, Driver, Health, Link, Pace, PhcOpener, Sender, SocketOptions, Stamping, Timing,
};
use vouchtime_wire::MacAddr;

use self::hardware::Hardware;
pub(crate) use self::hardware::open_phc;
pub(crate) use self::plan::Plan;
pub(crate) use self::queue::Queue;
pub(crate) use self::tally::{Direction, Flaw};
use self::tally::{Tally, Verdict};
use crate::Line;
use crate::output::Output;

/// The wait after a socket's error, so that a lasting one cannot spin.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// A port that has fallen short is tried afresh after each of these. A PHC may need a moment.
const RETRIES: [Duration; 3] =
    [Duration::from_secs(10), Duration::from_secs(60), Duration::from_secs(600)];
/// One that cannot be opened at all is tried this often.
const REOPEN: Duration = Duration::from_secs(2);

/// What stops a bridge from forwarding an uncorrected copy of every Sync.
pub const BRIDGE_RULE: &str = "sudo nft 'add table bridge vouchtime; \
    add chain bridge vouchtime forward { type filter hook forward priority 0; }; \
    add rule bridge vouchtime forward ether daddr 01:1b:19:00:00:00 drop'";

/// What leaves with an event message, and returns with its timestamp.
pub(crate) struct Sending {
    pub(crate) token: Token,
    pub(crate) is_sync: bool,
    /// Its number in its NIC's [`Queue`], if it has waited in one.
    pub(crate) serial: Option<u64>,
}

pub(crate) enum Input {
    Frame(Vec<u8>, Timing),
    Sent(Sending, Timing),
    Error(io::Error),
}

/// An input, and the port and the opening of it that it came from.
pub(crate) type Inputs = mpsc::Sender<((usize, u32), Input)>;

/// What a port needs of the driver in order to change.
pub(crate) struct Surroundings<'a> {
    pub(crate) clock: &'a mut Clock,
    pub(crate) opener: Option<&'a PhcOpener>,
    pub(crate) inputs: &'a Inputs,
    pub(crate) output: &'a mut Output,
}

struct Open {
    sender: Rc<Sender<Sending>>,
    stamping: Stamping,
    hardware: Option<Hardware>,
    received: Tally,
    transmitted: Tally,
    /// They end with it.
    _tasks: JoinSet<()>,
}

pub(crate) struct Port {
    pub(crate) plan: Plan,
    index: usize,
    link: Option<Link>,
    open: Option<Open>,
    pub(crate) opening: u32,
    /// It outlasts the carrier, so that a clock in holdover keeps its oscillator.
    pub(crate) phc: Option<u32>,
    /// What was known of the oscillator of the last that its driver removed.
    pace: Option<Pace>,
    retry: Option<Instant>,
    retries: usize,
    /// What the node was last told.
    told: Option<Attachment>,
}

impl Port {
    pub(crate) fn new(index: usize, plan: Plan) -> Self {
        Self {
            plan,
            index,
            link: None,
            open: None,
            opening: 0,
            phc: None,
            pace: None,
            retry: None,
            retries: 0,
            told: None,
        }
    }

    /// How the port stands, if that is news to the node.
    pub(crate) fn take_change(&mut self) -> Option<Attachment> {
        let own = self.link.as_ref().map_or(MacAddr::zero(), |link| link.interface.mac);
        let carrier = match (&self.open, self.link.as_ref().and_then(|link| link.bridged)) {
            (None, _) => Carrier::Down,
            (_, Some(false)) => Carrier::Blocked,
            _ => Carrier::Forwarding,
        };
        let is_hardware =
            self.open.as_ref().is_some_and(|open| open.stamping == Stamping::Hardware);
        let mut attachment =
            Attachment::new(self.plan.address.unwrap_or(own), carrier, is_hardware);
        attachment.is_version_2_0_only = self.is_version_2_0_only();
        (self.told.replace(attachment) != Some(attachment)).then_some(attachment)
    }

    /// Takes the host's interfaces as they are now. After an error the port is closed, and will be
    /// tried again.
    pub(crate) fn update(
        &mut self,
        links: &[Link],
        is_first: bool,
        with: &mut Surroundings<'_>,
    ) -> Result<()> {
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
        let identity =
            |link: &Link| (link.interface.clone(), link.has_carrier, link.carrier_changes);
        if !is_first && before.as_ref().map(identity) == link.map(identity) {
            return Ok(());
        }
        (self.open, self.retry, self.retries) = (None, None, 0);
        match link {
            Some(link) if link.has_carrier => return self.reopen(Stamping::Hardware, with),
            Some(link) if link.interface.is_up => {
                with.output.warn(format!("{name} has no carrier: check its cable"))
            }
            Some(_) => with
                .output
                .warn(format!("interface {name} is down: run `sudo ip link set {name} up`")),
            None => {
                self.phc = None;
                self.pace = None;
                let names: Vec<&str> =
                    links.iter().map(|link| link.interface.name.as_str()).collect();
                with.output.warn(format!(
                    "there is no interface {name:?}, so its port waits for one: choose from those of `ip link` ({}) with `-i NAME`",
                    names.join(", ")
                ));
            }
        }
        Ok(())
    }

    /// Follows its clock, counts lost timestamps, and gives up a kind that does not work. Call it
    /// several times a second.
    pub(crate) fn tick(&mut self, with: &mut Surroundings<'_>) -> Result<()> {
        let (name, now) = (self.plan.label.clone(), Instant::now());
        if self.release_removed_clock(with.clock) && self.open.take().is_some() {
            // Its interface has most likely gone down, and that news is on its way.
            self.retry = Some(now);
            return Ok(());
        }
        if self.retry.take_if(|retry| *retry <= now).is_some() || self.is_superseded() {
            return self.reopen(Stamping::Hardware, with);
        }
        let Some(open) = &mut self.open else { return Ok(()) };
        if let Some(phc) = self.phc.filter(|phc| with.clock.is_broken(*phc)) {
            return self
                .fall_back(format!("/dev/ptp{phc}, the clock of {name}, does not run"), with);
        }
        if open.hardware.is_some() && open.received.has_worked && open.transmitted.has_worked {
            self.retries = 0;
        }
        let lost = open.sender.take_lost();
        open.transmitted.flawed(Flaw::Missing, lost, now);
        let verdicts = [
            ("transmit", open.transmitted.verdict(Direction::Transmit, now)),
            // No other kind takes the place of the kernel's own.
            (
                "receive",
                open.received.verdict(Direction::Receive, now).filter(|_| open.hardware.is_some()),
            ),
        ];
        match verdicts.into_iter().find_map(|(way, verdict)| Some((way, verdict?))) {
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

    pub(crate) fn timestamps(&self) -> Option<crate::config::Timestamps> {
        self.open.as_ref().map(|open| open.stamping.into())
    }

    /// Counts a timestamp of an event message, which is good unless it has a `flaw`.
    pub(crate) fn count(&mut self, direction: Direction, flaw: Option<Flaw>) {
        let Some(open) = &mut self.open else { return };
        let tally = if direction == Direction::Receive {
            &mut open.received
        } else {
            &mut open.transmitted
        };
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
        &self,
        frame: &[u8],
        sending: Option<Sending>,
    ) -> io::Result<Option<(Sending, Timing)>> {
        let Some(open) = &self.open else { return Ok(None) };
        let sent = open.sender.send(frame, sending)?;
        Ok(sent.and_then(|(sending, stamp)| Some((sending, Timing::Host(stamp.host()?)))))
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

    fn fall_back(&mut self, why: String, with: &mut Surroundings<'_>) -> Result<()> {
        // A PHY that is left on would go on writing its time into our messages. If it cannot be
        // switched off, software timestamps work all the same.
        let phy = self.hardware().filter(|hardware| hardware.driver == Driver::BroadcomPhy);
        let _ = phy.map(|hardware| hardware.stamping.switch_off());
        let next = match self.open.take().map(|open| open.stamping) {
            Some(Stamping::Hardware) => Stamping::Software,
            _ => Stamping::ClockRead,
        };
        self.phc = None;
        if self.plan.stamping.is_some() {
            self.retry = Some(Instant::now() + RETRIES[0]);
            bail!("{why}, and clock.timestamps allows no other kind");
        }
        with.output.warn(format!("{why}, so it falls back to {}", describe(next)));
        let result = self.reopen(next, with);
        // A driver that has never stamped will not start; hardware may.
        if next == Stamping::Software || self.retries > 0 {
            self.retry_later();
        }
        result
    }

    fn retry_later(&mut self) {
        self.retry = self.retry.or(RETRIES.get(self.retries).map(|wait| Instant::now() + *wait));
        self.retries += 1;
    }

    /// Opens the sockets with the best timestamps that there are, from `best` down.
    fn reopen(&mut self, best: Stamping, with: &mut Surroundings<'_>) -> Result<()> {
        (self.open, self.retry) = (None, None);
        let result = self.try_open(self.plan.stamping.unwrap_or(best), with);
        result.inspect_err(|_| self.retry = Some(Instant::now() + REOPEN))
    }

    fn try_open(&mut self, mut stamping: Stamping, with: &mut Surroundings<'_>) -> Result<()> {
        let Some(link) = self.link.clone() else { return Ok(()) };
        let (name, vlan) = (&link.interface.name, self.plan.vlan);
        if let Some(own) = link.vlan {
            ensure!(
                vlan == 0 || vlan == own,
                "{name} is a device of VLAN {own}, but ptp.vlan is {vlan}"
            );
        }
        let mut hardware = None;
        if stamping == Stamping::Hardware {
            self.phc.into_iter().for_each(|phc| with.clock.wake(phc));
            self.release_removed_clock(with.clock);
            self.phc = None;
            match Hardware::start(&self.plan, with.clock, with.opener, self.pace) {
                Ok(None) if self.plan.stamping.is_some() => {
                    bail!("{name} has no hardware timestamps for PTP: see `ethtool -T {name}`")
                }
                Ok(started) => hardware = started,
                Err(error) if self.plan.stamping.is_some() => return Err(error),
                Err(error) => {
                    with.output.warn(format!("{error:#}; until then it has software timestamps"));
                    self.retry_later();
                }
            }
            self.phc = hardware.as_ref().map(|hardware| hardware.stamping.phc);
            stamping = self.phc.map_or(Stamping::Software, |_| stamping);
        }

        let mut options = SocketOptions::new(self.plan.transport, stamping);
        options.address = self.plan.address;
        options.is_tagging = link.vlan.is_some();
        options.has_unknown_vlan = vlan != 0 && link.vlan.is_none();
        let (receivers, sender) =
            options.open(&link.interface).map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => self.plan.lacks_capability(),
                _ => anyhow!("cannot open a socket on {name}: {error}"),
            })?;
        self.opening += 1;
        // The tasks wait their turn for the queue, so a flooded port cannot starve another.
        let (sender, from, mut tasks) =
            (Rc::new(sender), (self.index, self.opening), JoinSet::new());
        for mut receiver in receivers {
            tasks.spawn_local(pump(from, with.inputs.clone(), async move || {
                receiver.receive_timed().await.map(|(frame, at)| Input::Frame(frame, at))
            }));
        }
        let stamps = sender.clone();
        tasks.spawn_local(pump(from, with.inputs.clone(), async move || {
            stamps.timing().await.map(|(sending, at)| Input::Sent(sending, at))
        }));
        self.open = Some(Open {
            sender,
            stamping,
            hardware,
            received: Tally::default(),
            transmitted: Tally::default(),
            _tasks: tasks,
        });
        let (port, timestamps) =
            (self.plan.label.clone(), crate::config::Timestamps::from(stamping).to_string());
        with.output.print(&Line::Timestamps { port, timestamps, phc: self.phc });
        Ok(())
    }
}

fn describe(stamping: Stamping) -> &'static str {
    match stamping {
        Stamping::ClockRead => "reading the clock as it sends, with a wider bound",
        _ => "software timestamps",
    }
}

async fn pump(
    from: (usize, u32),
    inputs: Inputs,
    mut next: impl AsyncFnMut() -> io::Result<Input>,
) {
    loop {
        let input = next().await.unwrap_or_else(Input::Error);
        let failed = matches!(input, Input::Error(_));
        if inputs.send((from, input)).await.is_err() {
            return;
        }
        if failed {
            tokio::time::sleep(ERROR_PAUSE).await;
        }
    }
}
