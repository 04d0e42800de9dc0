//! What a scenario does, and what must come of it.

use std::ops::RangeInclusive;

/// What all the ports of a run are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nic {
    /// Linux's own driver of a Compute Module's PHY, on a model of its registers.
    Cm4,
    /// The same, behind a bus of half the speed.
    Cm4SlowBus,
    /// The same, with transmit timestamps 100 ms late.
    Cm4Late,
    Pi5,
    Mac,
}

vouchtime_auth::choice!(Nic {
    Cm4 => "cm4",
    Cm4SlowBus => "cm4-slow-bus",
    Cm4Late => "cm4-late",
    Pi5 => "pi5",
    Mac => "mac",
});

impl Nic {
    pub(super) fn is_phy(self) -> bool {
        !matches!(self, Self::Pi5 | Self::Mac)
    }

    /// How far off a time can be that has been carried between two clocks of one host, in ns.
    pub(super) fn carrying_error(self) -> i64 {
        if self.is_phy() { 50_000 } else { 1_000 }
    }

    fn settings(self) -> &'static str {
        match self {
            Self::Cm4 => "kinds=c",
            Self::Cm4SlowBus => "kinds=c mdio_us=60",
            Self::Cm4Late => "kinds=c late_us=100000",
            Self::Pi5 => "kinds=p",
            Self::Mac => "kinds=m",
        }
    }
}

/// Seconds of a scenario.
pub(super) type Window = RangeInclusive<f64>;

/// Something that the logs and the truth must show. Clocks are `pN`, `system`, `gnss`, or `served on
/// pN` for the time in the Follow_Ups that leave that port.
pub(super) enum Check {
    /// In every window, `clock` less `reference` is `offset`, to within `limit` nanoseconds.
    Agree { clock: &'static str, reference: &'static str, offset: i64, limit: i64 },
    /// The first clock's rms error against the second is no larger than the third's against the fourth.
    NoWorse([&'static str; 4]),
    /// Every bound that `node` states holds, for its `clock` and for the Syncs that come in at
    /// `port`, against the time in the Follow_Ups that leave the port `served`.
    Bounds { node: &'static str, clock: &'static str, port: &'static str, served: &'static str },
    /// The same for only the samples of a slave at p1 that steers nothing, of a grandmaster at p0.
    /// Its other bounds are for its estimate, which no clock shows.
    SampleBounds,
    /// All through the run, the time in the Follow_Ups that leave `port` is within `limit` of `reference`.
    Serves { port: &'static str, reference: &'static str, limit: i64 },
    /// From the first window to the end, `clock` stays within `limit` of `reference`.
    Holds { clock: &'static str, reference: &'static str, limit: i64 },
    /// The source error in the slave's samples holds for what leaves `port`, against `gnss`.
    SourceError { port: &'static str },
    /// In every window, the raw offsets of a slave that steers nothing are within this.
    Offsets(i64),
    /// A PHY's clock at each of these ports is read rarely, costs no pulse, and is never read
    /// between a Sync's arrival at the first and its departure from the last.
    RareReads(&'static [&'static str]),
    /// A pulse leaves `port` in each second of every window, none in `silent`, and every one is
    /// within `limit` of a second of the time that leaves `served`.
    Pulses { port: &'static str, served: &'static str, limit: i64, silent: &'static [Window] },
    /// A log has a line with this text.
    Says(&'static str, &'static str),
    /// It has none.
    NeverSays(&'static str, &'static str),
}

pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) nic: Nic,
    /// In the words of `init.sh`.
    pub(super) script: String,
    /// In these, every one of our slaves is locked, no node has an alarm, and nothing is refused.
    pub(super) windows: Vec<Window>,
    pub(super) checks: Vec<Check>,
    /// The alarms that may be raised outside the windows, and those that may stand in them too.
    pub(super) passing: Vec<&'static str>,
    pub(super) standing: Vec<&'static str>,
    /// The ports that have software timestamps in the windows. All others have hardware ones.
    pub(super) in_software: Vec<&'static str>,
}

impl Scenario {
    /// One that runs for a minute, and is steady in the second half.
    pub(super) fn new(name: &'static str, about: &'static str, nic: Nic, script: &str) -> Self {
        Self {
            name,
            about,
            nic,
            script: script.into(),
            windows: vec![35.0..=60.0],
            checks: Vec::new(),
            passing: Vec::new(),
            standing: Vec::new(),
            in_software: Vec::new(),
        }
    }

    /// Has these happen 35 s apart. Each must have been got over 28 s after it began.
    pub(super) fn upset_by(mut self, events: &[String]) -> Self {
        const SPACING: usize = 35;
        let times = (1..).map(|count| count * SPACING);
        self.script
            .extend(times.clone().zip(events).map(|(at, event)| format!("\nat {at}; {event}")));
        let ends = times.take(events.len() + 1).map(|end| end as f64);
        self.steady(ends.map(|end| end - 7.0..=end - 0.5))
    }

    pub(super) fn steady(mut self, windows: impl IntoIterator<Item = Window>) -> Self {
        self.windows = windows.into_iter().collect();
        self
    }

    pub(super) fn check(mut self, check: Check) -> Self {
        self.checks.push(check);
        self
    }

    pub(super) fn agree(self, clock: &'static str, reference: &'static str, limit: i64) -> Self {
        self.check(Check::Agree { clock, reference, offset: 0, limit })
    }

    pub(super) fn says(self, log: &'static str, text: &'static str) -> Self {
        self.check(Check::Says(log, text))
    }

    pub(super) fn passing(mut self, alarms: &[&'static str]) -> Self {
        self.passing.extend(alarms);
        self
    }

    pub(super) fn standing(mut self, alarm: &'static str) -> Self {
        self.standing.push(alarm);
        self
    }

    pub(super) fn in_software(mut self, port: &'static str) -> Self {
        self.in_software.push(port);
        self
    }

    /// With the loading of the rig's module before it, and the wait for its last window after.
    pub(super) fn whole_script(&self) -> String {
        // ptp4l cannot answer peer delay through a CM4's PHY.
        let delay = if self.nic.is_phy() { "e2e" } else { "p2p" };
        let end = self.windows.last().map_or(0.0, |window| window.end().ceil());
        let (settings, script) = (self.nic.settings(), &self.script);
        format!("insmod /modules/hwpair.ko {settings}\ndelay {delay}\n{script}\nat {end}")
    }
}
