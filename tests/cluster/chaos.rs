//! Seeded faults, commands and moves on five hosts and three etcd members.
//!
//! The seed fixes which faults come, in what order and for how long. It cannot fix the timing
//! of the system under them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use fleet_lab::{Lab, eventually, finish};

use crate::fence::{break_fence, witness};
use crate::harness::{Cluster, SLEEP, blueprint};

const HOSTS: usize = 5;
const MEMBERS: usize = 3;
const FAULTS_AT_ONCE: usize = 3;
const FAULTS_PER_ROUND: usize = 25;
/// Under the TTL and past it, so that some faults are ridden out and some are losses.
const BRIEF_MS: Range<u64> = 200..3_000;
const LONG_MS: Range<u64> = 5_000..10_000;
/// Each kind's template, and how many may exist. There is always room for so many.
const KINDS: [(&str, usize); 5] =
    [("fenced", 6), ("rival", 4), ("slot", 3), ("plain", 3), ("global", 2)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    CutOffHost,
    RebootHost,
    KillEtcd,
    FreezeEtcd,
    CutOffEtcd,
}

use Fault::*;
/// Faults that leave units running beside a dead daemon count twice: they test the fence.
const ALL_FAULTS: [Fault; 10] = [
    KillDaemon,
    RestartDaemon,
    FreezeDaemon,
    FreezeDaemon,
    CutOffHost,
    CutOffHost,
    RebootHost,
    KillEtcd,
    FreezeEtcd,
    CutOffEtcd,
];

type Heal<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

/// Strikes a host or a member, by its index, and returns what heals it.
fn strike(c: &Cluster, fault: Fault, index: usize) -> Heal<'_> {
    let (host, member) = (&c.hosts[index], &c.etcd[index % MEMBERS]);
    let send = |signal: &str| {
        let script = format!("systemctl is-active fleet && systemctl kill --signal {signal} fleet");
        eventually(|| host.run(&script)).unwrap();
    };
    match fault {
        KillDaemon => send("KILL"),
        RestartDaemon => {
            drop(eventually(|| host.run("systemctl restart --no-block fleet")).unwrap())
        }
        FreezeDaemon => send("STOP"),
        CutOffHost => host.cut_off().unwrap(),
        RebootHost => host.power_off().unwrap(),
        KillEtcd => member.power_off().unwrap(),
        FreezeEtcd => member.set_frozen(true).unwrap(),
        CutOffEtcd => member.cut_off().unwrap(),
    }
    Box::new(move || match fault {
        KillDaemon | RestartDaemon => Ok(()),
        FreezeDaemon => host.run("systemctl kill --signal CONT fleet || true").map(drop),
        CutOffHost => host.reconnect(),
        RebootHost => host.power_on(),
        KillEtcd => member.start(),
        FreezeEtcd => member.set_frozen(false),
        CutOffEtcd => member.reconnect(),
    })
}

/// Deals a round of faults, and heals them all.
fn storm(
    c: &Cluster,
    menu: &[Fault],
    rng: &mut Rng,
    count: usize,
    tally: &mut BTreeMap<Fault, usize>,
) {
    let start = Instant::now();
    let wait_until =
        |ms| std::thread::sleep(Duration::from_millis(ms).saturating_sub(start.elapsed()));
    let mut active: Vec<(u64, usize, Heal)> = Vec::new();
    let (mut clock, mut dealt) = (0, 0);
    while dealt < count || !active.is_empty() {
        clock += 200;
        wait_until(clock);
        active.extract_if(.., |(ends, ..)| *ends <= clock).for_each(|(.., heal)| heal().unwrap());
        let fault = *rng.choice(menu).unwrap();
        let on_etcd = matches!(fault, KillEtcd | FreezeEtcd | CutOffEtcd);
        let index = rng.usize(..if on_etcd { MEMBERS } else { HOSTS });
        let target = index + if on_etcd { HOSTS } else { 0 };
        if dealt == count
            || active.len() == FAULTS_AT_ONCE
            || active.iter().any(|(_, busy, _)| *busy == target)
        {
            continue;
        }
        let brief = matches!(fault, KillDaemon | RestartDaemon) || rng.u8(..5) < 3;
        let lasts = rng.u64(if brief { BRIEF_MS } else { LONG_MS });
        println!("{clock:>6} ms: {fault:?} {} for {lasts} ms", index + 1);
        active.push((clock + lasts, target, strike(c, fault, index)));
        *tally.entry(fault).or_default() += 1;
        dealt += 1;
    }
}

/// What fleetctl has promised. No name is used twice, so a write that lands late confuses none.
#[derive(Default)]
struct Ledger {
    started: Vec<String>,
    destroyed: Vec<String>,
    /// A command failed, so it may or may not have been stored.
    doubtful: Vec<String>,
    names_used: usize,
    acknowledged: usize,
    /// The ID of the latest.
    operations: u64,
}

impl Ledger {
    fn command(&mut self, c: &Cluster, rng: &mut Rng) {
        let Ok(mut fleetctl) = c.hosts[rng.usize(..HOSTS)].fleetctl() else { return };
        if rng.u8(..8) == 0 {
            return self.operate(fleetctl, rng);
        }
        let (kind, most) = *rng.choice(&KINDS).unwrap();
        let of_kind = |names: &[String]| names.iter().filter(|name| name.starts_with(kind)).count();
        let (verb, name, outcome) = if of_kind(&self.started) < most && of_kind(&self.doubtful) < 20
        {
            self.names_used += 1;
            ("start", format!("{kind}@{}.service", self.names_used), &mut self.started)
        } else if let Some(at) =
            self.started.iter().position(|name| name.starts_with(kind)).filter(|_| rng.u8(..4) == 0)
        {
            ("destroy", self.started.remove(at), &mut self.destroyed)
        } else {
            return;
        };
        let finished =
            finish(fleetctl.args([verb, "--no-block", "--request-timeout=2", &name])).unwrap();
        self.acknowledged += usize::from(finished.code == Some(0));
        if finished.code == Some(0) { outcome } else { &mut self.doubtful }.push(name);
    }

    /// Asks for a move of some kind. A refusal is as good as any answer.
    fn operate(&mut self, mut fleetctl: Command, rng: &mut Rng) {
        let (machine, pace) = (rng.usize(1..=HOSTS), "--no-block --ready-timeout=8");
        let unit = rng.choice(&self.started).map_or("none", String::as_str);
        let words = match rng.u8(..8) {
            0 => format!("drain {machine} {pace}"),
            1 => format!("drain {machine} --force {pace}"),
            2 => format!("rebalance --fenced {pace}"),
            3 => format!("cancel --no-block {}", self.operations),
            4 | 5 => format!("move {unit} {pace}"),
            _ => "uncordon 1 2 3 4 5".into(),
        };
        let finished = finish(fleetctl.args(words.split(' ')).arg("--request-timeout=2")).unwrap();
        self.operations = finished.stdout.trim().parse().unwrap_or(self.operations);
    }
}

/// Every stored unit runs where it should, nothing else does, and the cluster says so.
fn converged(c: &Cluster, ledger: &Ledger) -> Result<()> {
    let ask = |arguments: &str| finish(c.host(1).fleetctl()?.args(arguments.split(' ')))?.ok();
    ensure!(ask("list-machines --no-legend")?.lines().count() == HOSTS, "a machine is missing");
    ask("uncordon 1 2 3 4 5")?;
    let operations = ask("list-operations --no-legend")?;
    ensure!(!operations.contains("running") && !operations.contains("cancelling"), "{operations}");
    let stored = ask("list-unit-files --no-legend --fields=unit")?;
    let is_stored = |name: &&String| stored.lines().any(|line| line == *name);
    assert_eq!(ledger.started.iter().find(|name| !is_stored(name)), None, "a start was lost");
    assert_eq!(ledger.destroyed.iter().find(is_stored), None, "a destroy was lost");
    for name in ledger.doubtful.iter().filter(is_stored) {
        ask(&format!("destroy --no-block {name}"))?;
    }

    let mut running: Vec<_> =
        c.workloads().into_iter().map(|(host, name, _)| (name, host)).collect();
    running.sort();
    let mut expected = Vec::new();
    let first_global = ledger.started.iter().find(|name| name.starts_with("global"));
    for name in &ledger.started {
        let copies = if name.starts_with("global") {
            HOSTS * usize::from(Some(name) == first_global)
        } else {
            1
        };
        expected.extend(std::iter::repeat_n(name, copies));
    }
    expected.sort();
    ensure!(
        running.iter().map(|(name, _)| name).eq(expected.iter().copied()),
        "{running:?} is not {expected:?}"
    );
    let truth = running.iter().map(|(name, host)| {
        format!("{name} {}.../10.77.0.{host} active", host.to_string().repeat(8))
    });
    let listed = ask("list-units --no-legend --fields=unit,machine,active")?;
    let rows = listed.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    ensure!(rows.eq(truth), "{listed} is not {running:?}");
    Ok(())
}

fn boot() -> Cluster {
    let mut plan = blueprint(&["mass_loss_grace=6\nresources=slot=1"; HOSTS]);
    plan.etcd_members = 3;
    let c = Cluster(Lab::boot(&plan).unwrap());
    c.file("plain@", SLEEP);
    c.file(
        "fenced@",
        &witness("/shared/%n.lock", "TimeoutStopSec=8\n[X-Fleet]\nOnMachineLoss=fence"),
    );
    c.file("rival@", &witness("/run/rival.lock", "TimeoutStopSec=1\n[X-Fleet]\nConflicts=rival@*"));
    c.file("slot@", &witness("/run/slot.lock", "TimeoutStopSec=1\n[X-Fleet]\nResources=slot=1"));
    c.file(
        "global@",
        &witness(
            "/run/global.lock",
            "TimeoutStopSec=1\n[X-Fleet]\nGlobal=true\nConflicts=global@*",
        ),
    );
    c
}

/// Returns the overlaps that workloads have seen. It stops at the first round that has any.
fn run(c: &Cluster, menu: &[Fault], seed: u64, faults: usize) -> String {
    let (mut fault_rng, mut command_rng) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let (mut ledger, mut tally) = (Ledger::default(), BTreeMap::new());
    (0..40).for_each(|_| ledger.command(c, &mut command_rng));
    for dealt in (0..faults).step_by(FAULTS_PER_ROUND) {
        std::thread::scope(|scope| {
            let storming = scope.spawn(|| {
                storm(c, menu, &mut fault_rng, FAULTS_PER_ROUND.min(faults - dealt), &mut tally);
            });
            while !storming.is_finished() {
                ledger.command(c, &mut command_rng);
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        eventually(|| converged(c, &ledger)).unwrap();
        ledger.doubtful.clear();
        if !c.shared_text("violations").is_empty() {
            break;
        }
    }
    let Ledger { acknowledged, operations, .. } = ledger;
    println!(
        "seed {seed}: {tally:?}; {acknowledged} commands acknowledged; {operations} operations"
    );
    c.shared_text("violations")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn nothing_overlaps_nothing_is_lost_and_the_cluster_converges() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    assert_eq!(
        run(&boot(), &ALL_FAULTS, number("CHAOS_SEED", 1), number("CHAOS_FAULTS", 25) as usize),
        ""
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_run_fails_when_the_fence_is_broken() {
    let c = boot();
    break_fence(&c);
    let violations = run(&c, &[CutOffHost, FreezeDaemon], 1, 100);
    assert!(violations.starts_with("fenced@"), "{violations:?}");
}
