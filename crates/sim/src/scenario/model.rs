//! The models of a host and a link. A value that a node or link does not give comes from the
//! scenario's table for all, and else from the default here.

use serde::{Deserialize, Deserializer};
use vouchtime_auth::files::{Length, Rate, SECOND, Whole};
use vouchtime_wire::Span;

pub(crate) const YEAR: i64 = 366 * 86_400 * SECOND;

/// A moment of a run, or a length of time within one.
pub(super) type Time = Length<0, YEAR>;

type Short = Length<0, SECOND>;
pub(super) type Latency = Length<{ -SECOND / 100 }, { SECOND / 100 }>;

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fraction(pub(crate) f64);

impl<'de> Deserialize<'de> for Fraction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = f64::deserialize(deserializer).ok().filter(|value| (0.0..=1.0).contains(value));
        value.map(Self).ok_or_else(|| {
            serde::de::Error::custom("expected a fraction from 0 to 1, such as 0.05")
        })
    }
}

/// How a link's jitter is distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JitterShape {
    Exponential,
    Uniform,
    /// Of the second kind, with index 2: its variance is infinite.
    Pareto,
    /// With a standard deviation of a quarter of the mean.
    Gaussian,
    /// Exponential, and eleven times as large for a tenth of the time.
    Bursts,
}

vouchtime_auth::choice!(JitterShape { Exponential => "exponential", Uniform => "uniform", Pareto => "pareto",
    Gaussian => "gaussian",
    Bursts => "bursts", });

vouchtime_auth::choice!(Passes { Unicast => "unicast", Ipv6 => "ipv6", Nothing => "nothing", });

/// The best way for peer delay past a link's switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passes {
    Unicast,
    /// They drop PTP over Ethernet that is not for all clocks.
    Ipv6,
    Nothing,
}

macro_rules! model {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $ty:ty = $default:expr,)* }) => {
        #[derive(Clone, Copy, Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct $name {
            $($field: Option<$ty>,)*
        }

        impl $name {
            pub(crate) fn or(self, fallback: Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)* }
            }

            $($(#[$doc])* pub(crate) fn $field(&self) -> $ty {
                self.$field.unwrap_or($default)
            })*
        }
    };
}

model!(ClockModel {
    /// The steered clock's error at the start.
    offset: Length<{ -50 * YEAR }, { 50 * YEAR }> = Length(Span::millis(100)),
    /// The oscillator's frequency error at the start,
    drift: Rate<-500_000, 500_000> = Rate(0.0),
    /// and up to this much more or less, drawn for each node.
    drift_spread: Rate<0, 500_000> = Rate(50e-6),
    /// The standard deviation of the frequency's random step in each second.
    walk: Rate<0, 10_000> = Rate(1e-9),
    /// The amplitude of a sine in frequency.
    swing: Rate<0, 100_000> = Rate(0.0),
    swing_period: Length<SECOND, YEAR> = Length(Span::secs(600)),
    /// The tick of a timestamp.
    resolution: Length<1, { SECOND / 1000 }> = Length(Span::nanos(8)),
    /// A timestamp is off by up to this much more, either way, and the node knows that.
    jitter: Length<0, { SECOND / 1000 }> = Length(Span::ZERO),
    /// The mean of an exponential delay between each software timestamp and the wire.
    stack_jitter: Short = Length(Span::ZERO),
    /// Now and then that delay is longer by up to this much.
    spike: Short = Length(Span::ZERO),
    spike_chance: Fraction = Fraction(0.0),
    /// A reading of the present is off by up to this much either way, as that of a PHC is.
    read_error: Length<0, { SECOND / 1000 }> = Length(Span::ZERO),
    stamps_events_only: bool = false,
    /// A message whose minorVersionPTP is not 0 gets no timestamp, and loses 8 bytes as it arrives.
    stamps_version_2_0_only: bool = false,
    /// Bytes 34 to 43 of an event message are overwritten as it leaves.
    overwrites_events: bool = false,
    /// Bytes 16 to 19 of an event message, which have its ticket, are overwritten as it arrives.
    overwrites_tickets: bool = false,
    /// The node is told of the first, as a daemon is. ptp4l is not.
    knows_of_overwriting: bool = true,
    receive_stamp_loss: Fraction = Fraction(0.0),
    transmit_stamp_loss: Fraction = Fraction(0.0),
    /// A transmit timestamp is handed over up to this late.
    transmit_stamp_delay: Short = Length(Span::ZERO),
    /// How long after a frame's arrival its timestamp is taken, and how long before its departure.
    ingress_latency: Latency = Length(Span::ZERO),
    egress_latency: Latency = Length(Span::ZERO),
    /// The clock is a PHC: whoever steps it breaks the unsteered time, which is carried across to
    /// within two read errors.
    hardware_clock: bool = false,
    /// Each of the node's own steps falls short by from this to 1.6 times this.
    step_loss: Short = Length(Span::ZERO),
    /// The clock does not answer while the node's first link is down.
    silent_without_link: bool = false,
    /// How long a `pps` source's pulse takes to reach the pin.
    pulse_delay: Short = Length(Span::ZERO),
    /// If it is not zero, the pin reports the pulse's end too, so much later.
    pulse_width: Short = Length(Span::ZERO),
    /// The chance that a pulse is not reported, and that there is a stray edge in a second.
    pulse_loss: Fraction = Fraction(0.0),
    pulse_strays: Fraction = Fraction(0.0),
    /// Something keeps the host's clock right from the start, and not only once it is stepped.
    kept: bool = true,
    /// What a grandmaster's host says that its clock is wrong by, at least.
    source_error: Short = Length(Span::nanos(100)),
    /// A grandmaster's host makes the scenario's leap second.
    leaps: bool = true,
    /// The mean time that the daemon takes to see a frame, and again to send one.
    latency: Short = Length(Span::micros(20)),
    /// False for a host that is too busy ever to get round to its watchdog.
    runs_watchdog: bool = true,
    /// Its daemon starts at a random moment within this long.
    starts_within: Length<0, { 3600 * SECOND }> = Length(Span::ZERO),
    /// False for a node that has not been given the survey, or is too old to read it.
    has_survey: bool = true,
    /// How long a BLS job takes.
    job_time: Short = Length(Span::millis(1)),
});

impl ClockModel {
    /// A grandmaster keeps true time, unless its own table says otherwise.
    pub(crate) fn exact(self) -> Self {
        let (offset, drift) = (Some(Length(Span::ZERO)), Some(Rate(0.0)));
        Self {
            offset,
            drift,
            drift_spread: Some(Rate(0.0)),
            walk: Some(Rate(0.0)),
            swing: Some(Rate(0.0)),
            ..self
        }
    }
}

model!(LinkModel {
    /// The fixed delay of each direction. 100 m of cable take 500 ns.
    delay: Short = Length(Span::nanos(500)),
    /// What the direction from the first end to the second takes longer.
    asymmetry: Short = Length(Span::ZERO),
    /// The mean of a random delay on every frame.
    jitter: Short = Length(Span::ZERO),
    jitter_shape: JitterShape = JitterShape::Exponential,
    loss: Fraction = Fraction(0.0),
    duplication: Fraction = Fraction(0.0),
    reordering: Fraction = Fraction(0.0),
    /// Other traffic's share of the link.
    load: Fraction = Fraction(0.0),
    speed_mbps: Whole<1, 400_000> = Whole(1_000),
    /// A switch that knows nothing of PTP stands in the link.
    store_and_forward: bool = false,
    /// So many further ones do, and these drop what is meant for one link, as real ones do.
    switches: Whole<0, 16> = Whole(0),
    switches_pass: Passes = Passes::Unicast,
    switches_drop_signaling: bool = false,
    /// They add their residence to each Sync, as one-step transparent clocks do.
    switches_correct: bool = false,
    /// So many routers do. They pass only unicast, so the second end asks the first for its time.
routers: Whole<0, 32> = Whole(0),
/// The survey has the link, as quicker than it can be by the slack.
    surveyed: bool = false,
    survey_slack: Latency = Length(Span::nanos(25)),
});
