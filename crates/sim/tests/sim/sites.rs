//! Signed boundary clocks. In each run the simulator holds every slave's guarantee against UTC, and
//! each signed source error for as long as a released slave would rely on it.

use vouchtime_auth::Reason;
use vouchtime_clock::State;
use vouchtime_wire::Span;

use crate::harness::*;

/// Sites in a row, each with so many transparent clocks. Boundary clock N is `inN` and `outN`, and
/// the links come in order. Returns each site's last link too.
fn sites(count: usize, hops: usize, duration: i64) -> (String, Vec<[String; 2]>) {
    let mut text = network(duration, "accuracy-limit = \"25us\"")
        + &node("pmu1", "slave", &format!("site = \"s{count}\""));
    let mut lasts = Vec::new();
    for site in 1..=count {
        let own = if site == 1 { String::new() } else { format!("site = \"s{site}\"\n") };
        let (first, source) = if site == 1 {
            ("gm".into(), "host".into())
        } else {
            (format!("out{}", site - 1), format!("in{}", site - 1))
        };
        text += &node(&first, "grandmaster", &format!("{own}source = \"{source}\""));
        let mut names = vec![first];
        for hop in 1..=hops {
            names.push(format!("tc{site}-{hop}"));
            text += &node(&names[hop], "transparent-clock", &own);
        }
        names.push(if site == count { "pmu1".into() } else { format!("in{site}") });
        if site < count {
            text += &node(&names[hops + 1], "slave", &own);
        }
        text += &links(&Vec::from_iter(names.iter().map(String::as_str)));
        lasts.push([names[hops].clone(), names[hops + 1].clone()]);
    }
    (text, lasts)
}

#[test]
fn the_guarantee_adds_up_over_three_boundary_clocks_and_forty_hops() {
    let run = run(&sites(4, 10, 120).0);
    assert_eq!((run.state(120), run.alarms()), (State::Locked, vec![]));
    let guarantee = run.guarantee(120);
    let whole = guarantee.utc_error.unwrap();
    assert!(whole > guarantee.error * 4 && whole < Span::micros(150), "{guarantee:?}");
    assert!(run.worst_error(secs(100..120)) < Span::nanos(200));
}

#[test]
fn no_guarantee_is_exceeded_with_an_attacker_in_every_site() {
    let attacks = [
        "one-way-delay",
        "reverse-delay",
        "delay-ramp",
        "hold-sync",
        "jam",
        "poison-then-jam",
        "insider-ramp",
    ];
    for name in attacks {
        let (mut text, lasts) = sites(4, 1, 170);
        if name.contains("insider") || name.contains("poison") {
            text = text.replace("[settings]\n", "[settings]\ninsiders = \"any\"\n");
        }
        for (index, ends) in lasts.iter().enumerate() {
            let start = 70 + 5 * index as i64;
            text +=
                &attack(name, start..start + 50, &format!("amount = \"400us\"\nlink = {ends:?}"));
        }
        let run = run(&text);
        assert!(
            run.guarantee(69).utc_error.is_some() && run.guarantee(170).utc_error.is_some(),
            "{name}"
        );
    }
}

#[test]
fn the_source_error_grows_and_the_class_falls_while_the_first_site_is_cut_off() {
    let (text, lasts) = sites(2, 0, 200);
    let run = run(&(text + &link_fault("60s", [&lasts[0][0], &lasts[0][1]], "cut")));
    let errors = [59, 100, 200].map(|by| run.guarantee(by).utc_error.unwrap());
    assert!(errors[0] * 2 < errors[1] && errors[1] * 2 < errors[2], "{errors:?}");
    assert_eq!(
        [run.some_samples(secs(58..59))[0].class, run.some_samples(secs(199..200))[0].class],
        [6, 187]
    );
    assert_eq!(run.state(200), State::Locked);
}

#[test]
fn a_boundary_clock_s_keys_cannot_serve_time_upstream() {
    // Its second half is cabled to a slave of the first site, and claims to be the better.
    let (text, _) = sites(2, 0, 60);
    let text = text.replace("source = \"in1\"", "source = \"in1\"\nsettings.priority1 = 0");
    let cabled =
        run(&(text + &node("pmu2", "slave", "") + &link("gm", "pmu2") + &link("out1", "pmu2")));
    assert!(cabled.count("pmu2", Reason::OtherSite) > 0);
    let from = |name: &str| {
        cabled.events.iter().filter(|own| own.1.as_str() == "pmu2" && matches!(&own.2, vouchtime_clock::Event::Sample(own) if own.grandmaster.as_str() == name)).count()
    };
    assert!(from("gm") > 100 && from("out1") == 0);

    // Its first half's keys are a slave's there.
    let text = sites(2, 0, 30).0.replacen("[[node]]", &(node("pmu2", "slave", "") + "[[node]]"), 1)
        + &link("gm", "pmu2");
    let mut simulation = simulation(&text);
    let knowledge = simulation.knowledge(&[3]);
    let rng = rand::SeedableRng::seed_from_u64(1);
    let mut attacker = vouchtime_sim::attack::Attacker::new(
        vouchtime_sim::attack::Attack::InsiderGrandmaster,
        None,
        knowledge,
        rng,
    );
    attacker.schedule(secs(10..30));
    simulation.add_tap(vec![2], Box::new(attacker));
    let stolen = finish(simulation);
    assert!(stolen.count("pmu2", Reason::WrongRole) > 0, "{:?}", stolen.alarms());
}

#[test]
fn a_boundary_clock_may_take_its_time_across_routers() {
    let nodes = [
        node("pmu1", "slave", "site = \"bay\""),
        node("gm", "grandmaster", "source = \"host\""),
        node("in", "slave", ""),
        node("out", "grandmaster", "site = \"bay\"\nsource = \"in\""),
    ];
    let text = network(120, "") + &nodes.concat() + &routed("gm", "in") + &link("out", "pmu1");
    let run =
        run(&(text + &attack("delay-ramp", 50..120, "amount = \"1ms\"\nlink = [\"gm\", \"in\"]")));
    assert!(run.guarantee(49).utc_error.unwrap() < Span::micros(450));
    assert!(run.guarantee(120).utc_error.unwrap() > Span::micros(900));
}

#[test]
fn a_boundary_clock_s_quorum_gets_no_credit_from_the_survey() {
    let whole = |is_surveyed: bool| {
        let mut text =
            network(60, &format!("[links]\ndelay = \"20us\"\nsurveyed = {is_surveyed}\n"))
                + &node("pmu1", "slave", "site = \"bay\"")
                + &node("in", "slave", "settings.bad-sources = 1")
                + &node("out", "grandmaster", "site = \"bay\"\nsource = \"in\"")
                + &link("out", "pmu1");
        for name in ["a", "b", "c"] {
            text += &node(
                name,
                "grandmaster",
                &format!(
                    "source = \"host\"\nsettings.group = \"{name}\"\nsettings.bad-sources = 1"
                ),
            );
            text += &link(name, "in");
        }
        run(&text).some_samples(secs(59..60))[0].voucher.as_ref().unwrap().source_error.unwrap()
    };
    assert_eq!(whole(true), whole(false));
}
