//! Seeded faults, commands and moves on five hosts and three etcd members.
//!
//! The seed fixes which faults come, in what order and for how long. It cannot fix the timing
//! of the system under them.

mod checker;
mod commands;
mod faults;
mod jobs;
mod workloads;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use fleet_lab::{Lab, eventually};

use crate::fence::break_fence;
use crate::harness::{Cluster, becomes, blueprint};
use commands::History;
use faults::{ALL_FAULTS, Fault, Injector};
use jobs::JobHistory;

const HOSTS: usize = 5;
const MEMBERS: usize = 3;
const FAULTS_PER_ROUND: usize = 25;

fn boot() -> Cluster {
    let mut plan = blueprint(&["mass_loss_grace=6\nresources=slot=1\nresync_interval=10"; HOSTS]);
    plan.etcd_members = MEMBERS as u8;
    let c = Cluster(Lab::boot(&plan).unwrap());
    workloads::store_connection_template(&c);
    c
}

/// Returns the overlaps that workloads have seen. It stops at the first round that has any.
fn run(c: &Cluster, fault_types: &[Fault], seed: u64, faults: usize) -> String {
    let mut injector = Injector::new(seed);
    let mut rng = Rng::with_seed(!seed);
    let mut history = History::default();
    let mut jobs = JobHistory::start(c);
    history.start_one_of_each(c);
    for _ in 0..60 {
        history.command(c, &mut rng);
    }
    for injected in (0..faults).step_by(FAULTS_PER_ROUND) {
        let count = FAULTS_PER_ROUND.min(faults - injected);
        std::thread::scope(|scope| {
            let injecting = scope.spawn(|| injector.run_round(c, fault_types, count));
            while !injecting.is_finished() {
                history.command(c, &mut rng);
                jobs.command(c, &mut rng);
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        await_agreement(c, &history, &injector.take_touched_units());
        history.indeterminate.clear();
        eventually(|| jobs.check(c)).unwrap();
        if !c.shared_text("violations").is_empty() {
            break;
        }
    }
    let History { acknowledged, last_operation, .. } = history;
    let counts = injector.counts;
    println!(
        "seed {seed}: {counts:?}; {acknowledged} commands acknowledged; {last_operation} operations"
    );
    c.shared_text("violations")
}

/// Repairs the units that were stopped or masked on their hosts, and waits until the checker agrees.
fn await_agreement(c: &Cluster, history: &History, touched: &BTreeSet<String>) {
    eventually(|| history.restart_touched_units(c, touched)).unwrap();
    eventually(|| {
        commands::restart_closed_sockets(c, touched)?;
        checker::check(c, history)
    })
    .unwrap();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn nothing_overlaps_nothing_is_lost_and_the_cluster_converges() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let faults = number("CHAOS_FAULTS", 25) as usize;
    let c = boot();
    assert_eq!(run(&c, &ALL_FAULTS, number("CHAOS_SEED", 1), faults), "");
    assert_eq!(c.shared_text("job-overlaps"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_run_fails_when_the_fence_is_broken() {
    let c = boot();
    break_fence(&c);
    let violations = run(&c, &[Fault::CutOffHost, Fault::FreezeDaemon], 1, 100);
    assert!(violations.starts_with("fenced@"), "{violations:?}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_checker_sees_a_process_that_fleetctl_does_not_list() {
    let c = boot();
    let mut history = History::default();
    history.start_one_of_each(&c);
    eventually(|| checker::check(&c, &history)).unwrap();
    c.on(2, "systemd-run --unit plain@0 sleep infinity");
    let complaint = checker::check(&c, &history).unwrap_err().to_string();
    assert!(complaint.contains("plain@0.service"), "{complaint}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_round_that_has_masked_a_socket_ends_in_agreement() {
    let c = boot();
    let mut history = History::default();
    history.start_one_of_each(&c);
    eventually(|| checker::check(&c, &history)).unwrap();
    let listing = c.ctl("list-units greet* --no-legend --fields=unit,machine");
    let (socket, machine) = listing.split_once('\t').unwrap();
    let host = machine.trim()[..1].parse().unwrap();
    c.on(host, &format!("systemctl mask --force {socket}"));
    becomes(true, || c.problems().contains("it was masked on its host"));
    c.on(host, &format!("systemctl unmask {socket}"));
    await_agreement(&c, &history, &[socket.to_owned()].into());
}
