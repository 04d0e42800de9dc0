//! Runs a scenario's text, with a closure in one link, and keeps what the nodes said.

use std::ops::Range;
use std::path::Path;

use vouchtime_auth::{Name, Reason};
use vouchtime_clock::{Event, Measurement, State};
use vouchtime_sim::attack::{Direction, Knowledge, Passing, Tap};
use vouchtime_sim::{Observer, Outcome, Scenario, Simulation};
use vouchtime_wire::{Frame, Message, Span};

pub(crate) fn secs(range: Range<i64>) -> Range<Span> {
    Span::secs(range.start)..Span::secs(range.end)
}

/// A chain at eight Syncs a second. `more` continues its `[settings]` table.
pub(crate) fn chain(hops: usize, duration: i64, more: &str) -> String {
    format!(
        "hops = {hops}\nduration = \"{duration}s\"\nsettle = \"5s\"\nsignatures = \"ideal\"\n[settings]\nlog-sync-interval = -3\n{more}\n"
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

#[derive(Default)]
pub(crate) struct Run {
    pub(crate) outcome: Outcome,
    pub(crate) events: Vec<(Span, Name, Event)>,
    pub(crate) errors: Vec<(Span, Span)>,
}

impl Observer for Run {
    fn event(&mut self, now: Span, node: &Name, event: &Event) {
        self.events.push((now, node.clone(), event.clone()));
    }

    fn tick(&mut self, now: Span, true_error: Span) -> bool {
        self.errors.push((now, true_error));
        true
    }
}

impl Run {
    pub(crate) fn samples(&self, window: Range<Span>) -> Vec<&Measurement> {
        let within = self.events.iter().filter(|(at, ..)| window.contains(at));
        within
            .filter_map(
                |(.., event)| {
                    if let Event::Sample(sample) = event { Some(&**sample) } else { None }
                },
            )
            .collect()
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
        let mut earlier = self.events.iter().rev().filter(|(at, ..)| *at <= Span::secs(by));
        earlier
            .find_map(
                |(.., event)| {
                    if let Event::Status(status) = event { Some(status.state) } else { None }
                },
            )
            .unwrap_or(State::Listening)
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

    pub(crate) fn count(&self, node: &str, reason: Reason) -> u64 {
        let own = self
            .outcome
            .alarms
            .iter()
            .filter(|alarm| (alarm.node.as_str(), alarm.rejection.reason) == (node, reason));
        own.map(|alarm| alarm.count).sum()
    }
}

fn simulation(text: &str) -> Simulation {
    Simulation::new(
        &Scenario::parse(Path::new("test"), text).unwrap_or_else(|error| panic!("{error}")),
        1,
    )
}

/// Every run must keep the guarantees.
fn finish(simulation: Simulation) -> Run {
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
        let frame = Frame::decode(&passing.frame).unwrap();
        let onward = |(after, message): (Span, Message)| {
            let frame = Frame { payload: &message.encode(), ..frame }.encode();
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
