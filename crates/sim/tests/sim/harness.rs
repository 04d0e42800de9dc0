//! Runs a scenario's text, with a closure in one link, and keeps what the nodes said.

use std::ops::Range;
use std::path::Path;

use vouchtime_auth::{Name, Reason};
use vouchtime_clock::{Event, Guarantee, Measurement, Mode, State};
use vouchtime_sim::attack::{Direction, Knowledge, Passing, Tap};
use vouchtime_sim::{Observer, Outcome, Scenario, Simulation};
use vouchtime_wire::{Instant, Message, Packet, Span, Wall};

pub(crate) fn secs(range: Range<i64>) -> Range<Span> {
    Span::secs(range.start)..Span::secs(range.end)
}

/// A chain that starts at once, at eight Syncs a second. `more` continues its `[settings]` table.
pub(crate) fn chain(hops: usize, duration: i64, more: &str) -> String {
    format!(
        "hops = {hops}\nduration = \"{duration}s\"\nsettle = \"5s\"\nsignatures = \"ideal\"\n[settings]\nlisten = \"0s\"\nlog-sync-interval = -3\n{more}\n"
    )
}

pub(crate) fn attack(name: &str, window: Range<i64>, more: &str) -> String {
    format!(
        "[[attack]]\nname = \"{name}\"\nstart = \"{}s\"\nend = \"{}s\"\n{more}\n",
        window.start, window.end
    )
}

pub(crate) fn fault(at: &str, node: &str, action: &str) -> String {
    format!("[[fault]]\nat = \"{at}\"\nnode = \"{node}\"\naction = {action}\n")
}

pub(crate) fn link_fault(at: &str, [from, to]: [&str; 2], action: &str) -> String {
    format!("[[fault]]\nat = \"{at}\"\nlink = [\"{from}\", \"{to}\"]\naction = \"{action}\"\n")
}

pub(crate) fn link(from: &str, to: &str) -> String {
    format!("[[link]]\nends = [\"{from}\", \"{to}\"]\n")
}

/// A network that has only the nodes and links of `more`, which continues its `[settings]` table.
pub(crate) fn network(duration: i64, more: &str) -> String {
    chain(0, duration, more).replace("hops = 0\n", "")
}

pub(crate) fn node(name: &str, role: &str, more: &str) -> String {
    format!("[[node]]\nname = \"{name}\"\nrole = \"{role}\"\n{more}\n")
}

/// A link from each node to the next.
pub(crate) fn links(names: &[&str]) -> String {
    names.windows(2).map(|pair| link(pair[0], pair[1])).collect()
}

/// A link across three busy routers.
pub(crate) fn routed(from: &str, to: &str) -> String {
    link(from, to) + "model = { routers = 3, delay = \"50us\", jitter = \"2us\", load = 0.1 }\n"
}

/// A further grandmaster, cabled to `to`.
pub(crate) fn grandmaster(name: &str, to: &str, more: &str) -> String {
    node(name, "grandmaster", more) + &link(name, to)
}

pub(crate) fn in_mode(mode: Mode, text: &str) -> String {
    format!("mode = \"{mode}\"\n{text}")
}

/// The same scenario in plain PTP.
pub(crate) fn plain(text: &str) -> String {
    text.replace("\"ideal\"", "\"off\"")
}

/// The same scenario with grandmasters that listen before they serve.
pub(crate) fn listening(text: &str) -> String {
    text.replace("listen = \"0s\"\n", "")
}

#[derive(Default)]
pub(crate) struct Run {
    pub(crate) outcome: Outcome,
    pub(crate) events: Vec<(Span, Name, Event)>,
    pub(crate) errors: Vec<(Span, Span)>,
    /// What reached or left the first slave.
    pub(crate) frames: Vec<(Instant<Wall>, Vec<u8>)>,
}

impl Observer for Run {
    fn event(&mut self, now: Span, node: &Name, event: &Event) {
        self.events.push((now, node.clone(), event.clone()));
    }

    fn frame(&mut self, now: Instant<Wall>, frame: &[u8]) {
        self.frames.push((now, frame.into()));
    }

    fn tick(&mut self, now: Span, true_error: Span) -> bool {
        self.errors.push((now, true_error));
        true
    }
}

impl Run {
    pub(crate) fn samples(&self, window: Range<Span>) -> Vec<&Measurement> {
        let within = self
            .events
            .iter()
            .filter(|(at, node, _)| window.contains(at) && node.as_str().starts_with("pmu"));
        within
            .filter_map(
                |(.., event)| {
                    if let Event::Sample(sample) = event { Some(&**sample) } else { None }
                },
            )
            .collect()
    }

    /// As [`samples`](Self::samples), for a claim about each: there must be some.
    #[track_caller]
    pub(crate) fn some_samples(&self, window: Range<Span>) -> Vec<&Measurement> {
        let samples = self.samples(window.clone());
        assert!(!samples.is_empty(), "no sample in {window:?}");
        samples
    }

    /// That of the last sample before `by`.
    pub(crate) fn guarantee(&self, by: i64) -> Guarantee {
        let samples = self.some_samples(secs(by - 2..by));
        samples[samples.len() - 1].voucher.clone().unwrap().guarantee.unwrap()
    }

    pub(crate) fn worst_error(&self, window: Range<Span>) -> Span {
        self.errors
            .iter()
            .filter(|(at, _)| window.contains(at))
            .map(|(_, error)| error.abs())
            .max()
            .unwrap()
    }

    /// The slave's state as last reported by then.
    pub(crate) fn state(&self, by: i64) -> State {
        let mut earlier = self
            .events
            .iter()
            .rev()
            .filter(|(at, node, _)| *at <= Span::secs(by) && node.as_str().starts_with("pmu"));
        earlier
            .find_map(
                |(.., event)| {
                    if let Event::Status(status) = event { Some(status.state) } else { None }
                },
            )
            .unwrap_or(State::Listening)
    }

    /// Each state that a port has had, in order.
    pub(crate) fn port_states(&self, node: &str, index: usize) -> Vec<&str> {
        let own = self.events.iter().filter(|(_, name, _)| name.as_str() == node);
        own.filter_map(|(.., event)| match event {
            Event::Port { port, state } if *port == index => Some(state.as_str()),
            _ => None,
        })
        .collect()
    }

    /// The state that each port of a node had by then.
    pub(crate) fn ports(&self, node: &str, by: i64) -> Vec<&str> {
        let own =
            self.events.iter().filter(|own| own.0 <= Span::secs(by) && own.1.as_str() == node);
        let states = own.filter_map(|(.., event)| match event {
            Event::Port { port, state } => Some((*port, state.as_str())),
            _ => None,
        });
        std::collections::BTreeMap::from_iter(states).into_values().collect()
    }

    /// When a node first said this.
    pub(crate) fn when(&self, node: &str, is_it: impl Fn(&Event) -> bool) -> Option<Span> {
        self.events
            .iter()
            .find(|(_, name, event)| name.as_str() == node && is_it(event))
            .map(|(at, ..)| *at)
    }

    /// Each kind of alarm, as "node: reason, blame".
    pub(crate) fn alarms(&self) -> Vec<String> {
        self.outcome
            .alarms
            .iter()
            .map(|alarm| {
                format!("{}: {}, {}", alarm.node, alarm.rejection.reason, alarm.rejection.blame)
            })
            .collect()
    }

    /// When a node first refused something for this reason.
    pub(crate) fn first(&self, node: &str, reason: Reason) -> Option<Span> {
        self.when(
            node,
            |own| matches!(own, Event::Rejected { rejection, .. } if rejection.reason == reason),
        )
    }

    pub(crate) fn count(&self, node: &str, reason: Reason) -> u64 {
        let own = self
            .outcome
            .alarms
            .iter()
            .filter(|alarm| (alarm.node.as_str(), alarm.rejection.reason) == (node, reason));
        own.map(|alarm| alarm.count).sum()
    }
}

/// The names of what a guarantee assumes, beyond what every one does.
pub(crate) fn assumed(guarantee: &Guarantee) -> Vec<&'static str> {
    let names = Vec::from_iter(guarantee.assumes.iter().map(|own| own.as_str()));
    names.strip_prefix(&["honest-grandmaster", "oscillators", "timestamps"]).unwrap().to_vec()
}

pub(crate) fn simulation(text: &str) -> Simulation {
    Simulation::new(
        &Scenario::parse(Path::new("test"), text).unwrap_or_else(|error| panic!("{error}")),
        1,
    )
}

/// Every run must keep the guarantees.
pub(crate) fn finish(simulation: Simulation) -> Run {
    let mut run = Run::default();
    run.outcome = simulation.run(&mut run);
    assert_eq!(run.outcome.failures, Vec::<String>::new());
    run
}

pub(crate) fn run(text: &str) -> Run {
    finish(simulation(text))
}

/// What a closure sends on in place of a message, each after a wait.
pub(crate) type Sent = Vec<(Span, Message)>;

pub(crate) fn pass(message: Message) -> Sent {
    vec![(Span::ZERO, message)]
}

struct Closure<F>(Direction, F, Knowledge);

impl<F: FnMut(Span, Message, &Knowledge) -> Sent> Tap for Closure<F> {
    fn intercept(&mut self, now: Span, passing: Passing) -> Vec<Passing> {
        if passing.direction != self.0 {
            return vec![passing];
        }
        let frame = Packet::decode(&passing.frame).unwrap();
        let onward = |(after, message): (Span, Message)| {
            let (mut own, payload) = (frame, message.encode());
            own.payload = &payload;
            let frame = own.encode().unwrap();
            Passing { after, frame, place: 0, direction: self.0 }
        };
        (self.1)(now, Message::decode(frame.payload).unwrap(), &self.2)
            .into_iter()
            .map(onward)
            .collect()
    }
}

/// Puts `edit` into one direction of a link. It has the keys of that link's upstream node.
pub(crate) fn run_tapped(
    text: &str,
    link: usize,
    direction: Direction,
    edit: impl FnMut(Span, Message, &Knowledge) -> Sent + 'static,
) -> Run {
    let mut simulation = simulation(text);
    let knowledge = simulation.knowledge(&[link]);
    simulation.add_tap(vec![link], Box::new(Closure(direction, edit, knowledge)));
    finish(simulation)
}

/// What reached or left the first slave.
pub(crate) fn messages(run: &Run) -> impl Iterator<Item = Message> {
    run.frames
        .iter()
        .map(|(_, frame)| Message::decode(Packet::decode(frame).unwrap().payload).unwrap())
}
