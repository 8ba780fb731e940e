//! The loss of workers, of the control daemons and of the leader's host.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Host, middle};

use crate::observations::{Process, Starts};
use crate::testbed::KeyEvent::{Delete, Put};
use crate::testbed::{INTERVAL, Testbed, ctl_on, until};
use crate::usage::CpuTimes;
use crate::{fill, machines, workload};

/// A machine that has not come back is given up within this time after its `agent_ttl`.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// Kills the process that holds these machines.
pub fn lose_last_process(testbed: &mut Testbed, numbers: Range<usize>) -> Result<()> {
    let hosts = workload::hosts(numbers.end).into_iter().skip(numbers.start);
    let lost: BTreeSet<_> = hosts.map(|host| host.id).collect();
    let mut displaced = testbed.observed().starts.clone();
    displaced.retain(|name, it| lost.contains(&it.machine) && !name.starts_with("global"));
    let _watcher = watch_sessions(testbed, testbed.standby())?;
    let _placement_watcher =
        testbed.watch(testbed.standby(), Put, "placement/", |seen, unit| {
            seen.placed.entry(unit.into()).or_insert_with(Instant::now);
        })?;
    let stops_before = testbed.observed().stops;
    let killed = Instant::now();
    testbed.machine_processes.pop();

    until(|| Ok(!testbed.observed().expired.is_empty()))?;
    println!("{} workers lost, with {} units", lost.len(), displaced.len());
    let cpu = CpuTimes::read(testbed)?;
    let mut until_placed = Vec::new();
    let mut until_started = Vec::new();
    for (name, Starts { machine, .. }) in &displaced {
        let started = testbed.start_since(name, killed)?;
        until(|| Ok(testbed.observed().placed.contains_key(name)))?;
        let observed = testbed.observed();
        let expired = *observed.expired.get(machine).context("a session has not ended")?;
        until_placed.push(observed.placed[name] - expired);
        until_started.push(started - expired);
    }
    for (what, delays) in [("placed", until_placed), ("started", until_started)] {
        let worst = *delays.iter().max().context("no unit was lost")?;
        let median = middle(delays);
        println!(
            "  {what} from a session's end: the median in {median:.2?}, the last in {worst:.2?}"
        );
    }
    println!("  other units stopped: {}", testbed.observed().stops - stops_before);
    cpu.print_since(testbed)
}

/// Every worker then has to connect again, all at once.
pub fn restart_control_daemons(testbed: &Testbed, machines: usize) -> Result<()> {
    println!("All control daemons restarted");
    let harm = Harm::watch(testbed, testbed.standby())?;
    let began = Instant::now();
    on_control_hosts(testbed, "systemctl restart fleet")?;
    reach_every_worker(testbed, testbed.standby(), "global-after-restart.service", machines)?;
    println!("  a new global ran on every worker after {:.1?}", began.elapsed());
    sleep(machines::ttl()? + SETTLING_TIME);
    harm.print(testbed);
    Ok(())
}

/// Every worker then also has to register again, and to report all its units.
pub fn stop_control_daemons(testbed: &Testbed, machines: usize) -> Result<()> {
    let ready = fill::count_ready(testbed)?;
    println!("All control daemons stopped until every session had ended");
    let harm = Harm::watch(testbed, testbed.standby())?;
    on_control_hosts(testbed, "systemctl stop fleet.socket fleet")?;
    until(|| Ok(testbed.observed().expired.len() >= machines + testbed.lab.hosts.len()))?;
    let began = Instant::now();
    on_control_hosts(testbed, "systemctl start fleet")?;
    reach_every_worker(testbed, testbed.standby(), "global-after-outage.service", machines)?;
    println!("  a new global ran on every worker {:.1?} after their start", began.elapsed());
    fill::await_ready(testbed, ready)?;
    println!("  all units were listed as running after {:.1?}", began.elapsed());
    sleep(machines::ttl()? + SETTLING_TIME);
    harm.print(testbed);
    Ok(())
}

fn on_control_hosts(testbed: &Testbed, command: &str) -> Result<()> {
    let spawn = |host: &Host| Ok(host.command(command)?.spawn()?);
    for mut child in testbed.control_hosts().iter().map(spawn).collect::<Result<Vec<_>>>()? {
        ensure!(child.wait()?.success(), "`{command}` has failed");
    }
    Ok(())
}

/// The host's packets vanish, as in a power loss, so nothing tells its workers that it has gone.
pub fn cut_off_leader(testbed: &Testbed, machines: usize) -> Result<()> {
    let leader = testbed.leader()?;
    let survivor = testbed.control_hosts().iter().find(|host| host.ip != leader.ip);
    let survivor = survivor.context("there is one control host")?;
    let _watcher = testbed.watch(survivor, Delete, "leader", |seen, _| {
        seen.leader_expired = Some(Instant::now());
    })?;
    let harm = Harm::watch(testbed, survivor)?;
    testbed.observed().departures.clear();
    println!("The leader's host lost");
    let cut = Instant::now();
    leader.cut_off()?;
    leader.power_off()?;

    sleep(INTERVAL);
    let orphan = "orphan.service";
    testbed.write_files(&[(orphan.into(), String::new())])?;
    ctl_on(survivor, ["start", "--no-block", orphan])?;
    let started = testbed.start_since(orphan, cut)?;
    let expired = testbed.observed().leader_expired.context("the leader has not ended")?;
    println!("  a waiting unit started {:.2?} after the end of its session", started - expired);

    reach_every_worker(testbed, survivor, "global-after-loss.service", machines)?;
    let moved = testbed.observed().departures.remove(&leader.ip).unwrap_or_default();
    let delays: Vec<_> = moved.into_iter().map(|at| at - cut).collect();
    let last = *delays.iter().max().context("no worker has moved")?;
    print!("  its {} workers had another host: ", delays.len());
    println!("the median after {:.2?}, the last after {last:.2?}", middle(delays));
    harm.print(testbed);
    Ok(())
}

/// Starts a global, and waits until every simulated worker has.
fn reach_every_worker(testbed: &Testbed, host: &Host, name: &str, machines: usize) -> Result<()> {
    testbed.write_files(&[(name.into(), "Global=true".into())])?;
    // A daemon that has just started refuses commands until it has registered.
    until(|| Ok(ctl_on(host, ["start", "--no-block", name]).is_ok()))?;
    until(|| Ok(testbed.observed().count_starts(name) >= machines))
}

fn watch_sessions(testbed: &Testbed, member: &Host) -> Result<Process> {
    testbed.observed().expired.clear();
    testbed.watch(member, Delete, "alive/", |seen, machine| {
        seen.expired.insert(machine.into(), Instant::now());
    })
}

/// What a failure of the control plane does to the machines and their units.
struct Harm {
    stops_before: usize,
    _watchers: [Process; 2],
}

impl Harm {
    fn watch(testbed: &Testbed, member: &Host) -> Result<Self> {
        testbed.observed().given_up = 0;
        let losses = testbed.watch(member, Put, "lost/", |seen, _| seen.given_up += 1)?;
        let stops_before = testbed.observed().stops;
        Ok(Self { stops_before, _watchers: [losses, watch_sessions(testbed, member)?] })
    }

    fn print(self, testbed: &Testbed) {
        let mut observed = testbed.observed();
        println!(
            "  sessions ended: {}; machines given up: {}; units stopped: {}",
            observed.expired.len(),
            observed.given_up,
            observed.stops - self.stops_before
        );
        observed.print_warnings();
    }
}
