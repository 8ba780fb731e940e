//! The loss of workers, of the control daemons and of the leader's host.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_lab::{Host, middle};

use crate::observations::Starts;
use crate::testbed::{INTERVAL, Testbed, ctl_on, until};
use crate::usage::CpuTimes;
use crate::{machines, workload};

/// A machine that has not come back is given up within this time after its `agent_ttl`.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// Kills the process that holds these machines.
pub fn lose_last_process(testbed: &mut Testbed, numbers: Range<usize>) -> Result<()> {
    let hosts = workload::hosts(numbers.end).into_iter().skip(numbers.start);
    let lost: BTreeSet<_> = hosts.map(|host| host.id).collect();
    let mut displaced = testbed.observed().starts.clone();
    displaced.retain(|name, it| lost.contains(&it.machine) && !name.starts_with("global"));
    let _watcher = testbed.watch_expiry(testbed.standby(), "alive/")?;
    let _placement_watcher = testbed.watch_placements()?;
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
    let harm = Harm::so_far(testbed, testbed.standby())?;
    let began = Instant::now();
    let restart = |host: &Host| Ok(host.command("systemctl restart fleet")?.spawn()?);
    for mut restart in testbed.control_hosts().iter().map(restart).collect::<Result<Vec<_>>>()? {
        ensure!(restart.wait()?.success(), "a daemon has not restarted");
    }
    reach_every_worker(testbed, testbed.standby(), "global-after-restart.service", machines)?;
    println!("  a new global ran on every worker after {:.1?}", began.elapsed());
    sleep(machines::ttl()? + SETTLING_TIME);
    harm.print_since(testbed, testbed.standby())
}

/// The host's packets vanish, as in a power loss, so nothing tells its workers that it has gone.
pub fn cut_off_leader(testbed: &Testbed, machines: usize) -> Result<()> {
    let leader = testbed.leader()?;
    let survivor = testbed.control_hosts().iter().find(|host| host.ip != leader.ip);
    let survivor = survivor.context("there is one control host")?;
    let _watcher = testbed.watch_expiry(survivor, "leader")?;
    let harm = Harm::so_far(testbed, survivor)?;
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
    let expired = *testbed.observed().expired.get("leader").context("the leader has not ended")?;
    println!("  a waiting unit started {:.2?} after the end of its session", started - expired);

    reach_every_worker(testbed, survivor, "global-after-loss.service", machines)?;
    let moved = testbed.observed().departures.remove(&leader.ip).unwrap_or_default();
    let delays: Vec<_> = moved.into_iter().map(|at| at - cut).collect();
    let last = *delays.iter().max().context("no worker has moved")?;
    print!("  its {} workers had another host: ", delays.len());
    println!("the median after {:.2?}, the last after {last:.2?}", middle(delays));
    harm.print_since(testbed, survivor)
}

/// Starts a global, and waits until every simulated worker has.
fn reach_every_worker(testbed: &Testbed, host: &Host, name: &str, machines: usize) -> Result<()> {
    testbed.write_files(&[(name.into(), "Global=true".into())])?;
    // A daemon that has just started refuses commands until it has registered.
    until(|| Ok(ctl_on(host, ["start", "--no-block", name]).is_ok()))?;
    until(|| Ok(testbed.observed().count_starts(name) >= machines))
}

/// What a failure of the control plane must not add to.
struct Harm {
    stops: usize,
    absent_machines: usize,
}

impl Harm {
    fn so_far(testbed: &Testbed, host: &Host) -> Result<Self> {
        let events = ctl_on(host, ["events", "--lines", "100000"])?;
        let absent_machines = ["is lost", "has vanished"].map(|it| events.matches(it).count());
        Ok(Self { stops: testbed.observed().stops, absent_machines: absent_machines.iter().sum() })
    }

    fn print_since(&self, testbed: &Testbed, host: &Host) -> Result<()> {
        let now = Self::so_far(testbed, host)?;
        let absent = now.absent_machines.saturating_sub(self.absent_machines);
        println!("  machines lost or held: {absent}; units stopped: {}", now.stops - self.stops);
        testbed.observed().print_warnings();
        Ok(())
    }
}
