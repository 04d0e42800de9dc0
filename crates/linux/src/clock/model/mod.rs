//! The real [`Clock`] and the real state machines, on a model of timestamping hardware.

mod bench;
mod nic;

use vouchtime_clock::State::{Holdover, Locked, Locking};
use vouchtime_wire::Span;

use self::bench::Bench;
use self::nic::{DATE, MAC, NOW, Nic, PHY, host, wait};
use crate::{
    Break, Clock, HARDWARE_ERROR, HardwareStamp, Health, Joining, Moment, Reach, Stamp, Unusable,
};

/// A slave with one clock, half a minute after its start.
fn locked(access: Span) -> (Nic, Bench) {
    let nic = Nic::new(Span::secs(3), 45e-6, access);
    let lateness = if access == PHY { Span::millis(100) } else { Span::micros(50) };
    let mut bench = Bench::new(access, lateness, std::slice::from_ref(&nic));
    bench.run(40);
    (nic, bench)
}

/// A clock whose hardware has been watched for ten seconds.
fn watched(nics: &[&Nic]) -> Clock {
    let mut clock = Clock::on(host);
    clock.set_reach(Reach { system: false, hardware: true });
    (0..).zip(nics).for_each(|(phc, nic)| clock.attach(phc, Box::new(Nic::clone(nic))).unwrap());
    for _ in 0..40 {
        wait(Span::millis(250));
        clock.watch();
    }
    clock.take_upset();
    clock
}

/// The timestamp of a frame that has just arrived, and is wrong by `off_by`.
fn arrival(
    clock: &mut Clock,
    (phc, nic): (u32, &Nic),
    off_by: Span,
    moment: Moment,
) -> Result<(), Unusable> {
    wait(Span::millis(5));
    let time = nic.stamp(NOW.get()) + off_by;
    wait(Span::micros(40));
    clock
        .of_hardware(phc, HardwareStamp::arrival(time, NOW.get()), HARDWARE_ERROR, moment)
        .map(drop)
}

#[test]
fn a_clock_in_a_mac_and_one_behind_a_slow_phy_are_both_stepped_once_and_held_to_tai() {
    for (access, limit) in [(MAC, 100), (PHY, 2_000)] {
        let (nic, mut bench) = locked(access);
        bench.run(50);
        bench.run(30);
        assert_eq!((bench.upsets(), bench.states()), ((1, vec![]), vec![Locking, Locked]));
        assert!(bench.worst_error < Span::nanos(limit), "{}", bench.worst_error);
        let from_tai = nic.at(NOW.get()) - host().system - Span::secs(37);
        assert!(from_tai.abs() < access * 2, "{from_tai}");
    }
}

#[test]
fn a_step_makes_up_for_what_the_driver_loses_and_says_how_well() {
    let nic = Nic::new(Span::secs(3), 45e-6, PHY);
    let mut clock = watched(&[&nic]);
    for by in [Span::secs(5), Span::micros(-500)] {
        let (before, local) = (nic.at(NOW.get()), clock.now().local);
        clock.step(by).unwrap();
        let doubt = clock.take_upset().unwrap().seam.unwrap().doubt;
        assert!((nic.at(NOW.get()) - before - by).abs() < PHY * 4);
        assert!((clock.now().local - local).abs() <= doubt && (PHY * 2..PHY * 4).contains(&doubt));
    }
}

#[test]
fn what_a_slew_may_have_done_to_the_unsteered_time_is_in_every_timestamps_error() {
    let nic = Nic::new(Span::secs(3), 0.0, PHY);
    let mut clock = watched(&[&nic]);
    let read = |clock: &mut Clock| {
        let stamp = HardwareStamp::arrival(nic.at(NOW.get()), NOW.get());
        let reading = clock.of_hardware(0, stamp, Span::ZERO, Moment::Ordinary).unwrap();
        (reading.local.since_epoch() - NOW.get(), reading.error)
    };
    let (before, _) = read(&mut clock);
    clock.set_frequency(500e-6).unwrap();
    let (after, error) = read(&mut clock);
    assert!(
        (Span::nanos(80)..=error).contains(&(after - before).abs()),
        "{} {error}",
        after - before
    );
}

#[test]
fn another_programs_step_or_slew_is_named_and_mended_with_no_alarm_and_no_loss_of_lock() {
    for (access, by, frequency) in [
        (MAC, Span::secs(-37), None),
        (MAC, Span::micros(10), None),
        (PHY, Span::millis(-2), None),
        (PHY, Span::ZERO, Some(50e-6)),
    ] {
        let (nic, mut bench) = locked(access);
        nic.change(by, |device| device.frequency = frequency.unwrap_or(device.frequency));
        bench.ends[1].clock.wake(0);
        wait(Span::millis(1));
        bench.run(20);
        let is_named = |cause: &Break| match cause {
            Break::Jump { by: found, .. } => (*found - by).abs() < access * 3,
            other => *other == Break::Retuned { phc: 0 },
        };
        assert_eq!(bench.ends[1].breaks.iter().filter(|cause| is_named(cause)).count(), 1, "{by}");
        assert_eq!((bench.upsets().1, bench.states()), (vec![], vec![Locking, Locked]));
        assert!(bench.error(0).abs() < Span::micros(2));
    }
}

#[test]
fn a_clock_that_falls_silent_or_is_made_anew_is_holdover_on_the_hosts_oscillator() {
    for (access, errno) in [(PHY, libc::ETIMEDOUT), (MAC, libc::ENODEV)] {
        let (nic, mut bench) = locked(access);
        nic.0.borrow_mut().failure = Some(errno);
        bench.is_plugged = false;
        bench.run(20);
        let clock = &mut bench.ends[1].clock;
        assert!(
            clock.leader().is_none() && bench.worst_error < access * 4,
            "{}",
            bench.worst_error
        );

        nic.0.borrow_mut().failure = None;
        if errno == libc::ENODEV {
            nic.change(Span::secs(-37), |device| device.frequency = 0.0);
            let joining = Joining { pace: clock.pace(0), ..Joining::default() };
            clock.join(0, Box::new(nic.clone()), joining).unwrap();
        }
        bench.is_plugged = true;
        bench.run(30);
        assert_eq!(bench.states(), [Locking, Locked, Holdover, Locked]);
        assert!(bench.error(0).abs() < Span::micros(2));
    }
}

#[test]
fn a_timestamp_is_used_only_if_it_is_from_the_clock_that_is_tracked() {
    for access in [MAC, PHY] {
        let nic = Nic::new(Span::secs(3), 45e-6, access);
        let mut clock = watched(&[&nic]);
        let mut with =
            |off_by| arrival(&mut clock, (0, &nic), Span::millis(off_by), Moment::Ordinary);
        assert_eq!(
            [0, 1, -300, 0].map(&mut with),
            [Ok(()), Err(Unusable::Foreign), Err(Unusable::Foreign), Ok(())]
        );
        // A Pi 5 makes its clock anew, and sets it to about the same time.
        nic.0.borrow_mut().failure = Some(libc::ENODEV);
        assert_eq!((with(0), clock.health(0)), (Err(Unusable::Overtaken), Some(Health::Gone)));
    }
}

#[test]
fn a_slow_clock_is_read_once_a_second_and_never_for_a_sync_that_waits() {
    let (nic, mut bench) = locked(PHY);
    let readings = || std::mem::take(&mut nic.0.borrow_mut().readings);
    readings();
    bench.run(20);
    assert!((19..=21).contains(&readings()));

    // Even one that looks odd is only marked, and the next timestamp has it checked.
    let clock = &mut bench.ends[1].clock;
    assert_eq!(
        (arrival(clock, (0, &nic), Span::millis(-2), Moment::Urgent), readings()),
        (Ok(()), 0)
    );
    assert_eq!((arrival(clock, (0, &nic), Span::ZERO, Moment::Ordinary), readings()), (Ok(()), 1));
}

#[test]
fn a_second_clocks_jump_is_named_and_leaves_the_unsteered_time_whole() {
    let nics = [Nic::new(Span::secs(3), 45e-6, MAC), Nic::new(Span::secs(900), -70e-6, MAC)];
    let mut clock = watched(&[&nics[0], &nics[1]]);
    nics[1].change(Span::micros(10), |_| {});
    assert_eq!(
        arrival(&mut clock, (1, &nics[1]), Span::ZERO, Moment::Ordinary),
        Err(Unusable::Overtaken)
    );
    let upset = clock.take_upset().unwrap();
    assert!(
        matches!(upset.causes[..], [Break::Jump { phc: 1, .. }])
            && upset.seam.unwrap().doubt == Span::ZERO
    );
}

#[test]
fn a_small_jump_that_a_timestamp_has_carried_in_is_part_of_the_doubt() {
    let nic = Nic::new(Span::secs(3), 45e-6, PHY);
    let mut clock = watched(&[&nic]);
    nic.change(Span::micros(-300), |_| {});
    assert_eq!(arrival(&mut clock, (0, &nic), Span::ZERO, Moment::Ordinary), Ok(()));
    clock.wake(0);
    wait(Span::secs(2));
    clock.watch();
    assert!(clock.take_upset().unwrap().seam.unwrap().doubt > Span::micros(300));
}

#[test]
fn the_lead_passes_to_another_oscillator_with_the_phase_and_the_rate_kept() {
    let nics = [Nic::new(Span::secs(3), 45e-6, MAC), Nic::new(Span::secs(900), -70e-6, MAC)];
    let mut clock = watched(&[&nics[0], &nics[1]]);
    let before = clock.now().local;
    clock.detach(0);
    let seam = clock.take_upset().unwrap().seam.unwrap();
    wait(Span::secs(10));
    clock.watch();
    let gained = clock.now().local - before - Span::secs(10) - Span::micros(450);
    assert!(gained.abs() <= seam.doubt + Span::secs(10).times(seam.rate_doubt), "{gained}");
    assert!(clock.leader() == Some(1) && seam.rate_doubt < 2e-6);
}

#[test]
fn a_restart_leaves_a_good_clock_where_it_is() {
    let nic = Nic::new(DATE + NOW.get() + Span::secs(37), 45e-6, Span::nanos(300));
    nic.change(Span::ZERO, |device| device.frequency = -45e-6);
    let mut bench = Bench::new(Span::nanos(300), Span::micros(50), &[nic]);
    bench.run(20);
    assert_eq!(bench.upsets(), (0, vec![]));
    assert!(bench.worst_error < Span::micros(3) && bench.error(0).abs() < Span::nanos(200));
}

#[test]
fn a_second_ports_clock_stamps_within_the_bound_and_is_kept_in_step() {
    let access = Span::nanos(300);
    let nics = [Nic::new(Span::secs(3), 45e-6, access), Nic::new(Span::secs(900), -70e-6, access)];
    let mut bench = Bench::new(access, Span::micros(50), &nics);
    bench.run(60);
    assert_eq!(bench.upsets(), (1, vec![]));
    assert!([0, 1].iter().all(|&nic| bench.error(nic).abs() < Span::nanos(500)));
}

#[test]
fn a_clock_that_does_not_run_is_found_broken_and_gives_no_timestamps() {
    let (nic, mut clock) = (Nic::new(Span::secs(3), 0.0, Span::nanos(300)), Clock::on(host));
    clock.attach(0, Box::new(nic.clone())).unwrap();
    let mut after = |is_running| {
        nic.change(Span::ZERO, |device| device.is_running = is_running);
        let before = clock.now();
        for _ in 0..12 {
            NOW.set(NOW.get() + Span::millis(250));
            clock.keep(None).unwrap();
        }
        assert!((clock.now().local - before.local - Span::secs(3)).abs() < Span::micros(2));
        (
            clock.is_broken(0),
            clock.of_stamp(Stamp::Hardware(nic.stamp(NOW.get())), Some(0)).is_some(),
        )
    };
    assert_eq!([true, false, true].map(&mut after), [(false, true), (true, false), (false, true)]);
}
