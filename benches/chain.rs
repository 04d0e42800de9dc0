//! What a chain costs a slave: the seal, the rules, and the aggregate, which is the floor.
#![allow(clippy::unwrap_used, missing_docs)]

use std::hint::black_box;
use std::path::Path;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use vouchtime_auth::{Bls, Blst, Limits};
use vouchtime_sim::{Observer, START, Scenario, Simulation};
use vouchtime_wire::{Body, Frame, Instant, Message, MessageType, Span, Wall};

/// The last Announce, Sync and Follow_Up that reached the slave.
#[derive(Default)]
struct Last(std::collections::HashMap<MessageType, Message>);

impl Observer for Last {
    fn frame(&mut self, _: Instant<Wall>, frame: &[u8]) {
        let message = Message::decode(Frame::decode(frame).unwrap().payload).unwrap();
        if matches!(message.body, Body::Announce(_) | Body::Sync(_) | Body::FollowUp(_)) {
            self.0.insert(message.body.message_type(), message);
        }
    }
}

fn chains(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("chain");
    for hops in [0, 1, 4, 16] {
        let scenario =
            Scenario::parse(Path::new("bench"), &format!("hops = {hops}\nduration = \"5s\""))
                .unwrap();
        let (simulation, mut last) = (Simulation::new(&scenario, 1), Last::default());
        let verifier = simulation.knowledge(&[]).verifier;
        simulation.run(&mut last);
        let [announce, sync, follow_up] =
            [MessageType::Announce, MessageType::Sync, MessageType::FollowUp]
                .map(|kind| &last.0[&kind]);
        let session = verifier
            .session(announce.header.source.clock, verifier.read(announce).unwrap())
            .unwrap();
        let bytes = follow_up.encode();
        let all_but_the_aggregate = || {
            let sync = verifier.sync(sync, &session).unwrap();
            let sealed = verifier.follow_up(&Message::decode(black_box(&bytes)).unwrap()).unwrap();
            verifier
                .chain(&sealed, &sync, Instant::at(START), Limits::new(Span::millis(10), None))
                .unwrap()
        };
        let checked = all_but_the_aggregate();
        group.bench_function(BenchmarkId::new("sync-seal-and-rules", hops), |bencher| {
            bencher.iter(all_but_the_aggregate)
        });
        group.bench_function(BenchmarkId::new("aggregate", hops), |bencher| {
            bencher.iter(|| assert!(Blst.verify(&checked.claims, &checked.chain.aggregate)));
        });
    }
}

criterion_group!(benches, chains);
criterion_main!(benches);
