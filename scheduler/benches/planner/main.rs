//! Times the planner alone, with no etcd and no systemd.
//!
//! With `BENCH_PLOT` set to a path, it also draws the times as an SVG file.

mod plot;
mod workload;

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{
    Availability, Cluster, DesiredState, Global, Intent, Machine, Nonce, Rank, Unit, UnitFile,
    UnitSpec,
};
use fleet_scheduler::incremental::settle_machines;
use fleet_scheduler::{Plan, plan, settle};

use plot::{Curve, Point};
use workload::Entry;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MACHINE_COUNTS: [usize; 3] = [100, 1_000, 10_000];
const TRIALS: usize = 3;

fn main() -> Result<()> {
    println!("workload     machines    units  waiting   placing all  a whole pass  a pass at rest");
    let mut curves = Vec::new();
    curves.extend(run_workload("mixed", mixed_units)?);
    curves.extend(run_workload("rivals", conflicting_units)?);
    if let Some(file) = std::env::var_os("BENCH_PLOT") {
        plot::draw(file.as_ref(), &curves)?;
    }
    Ok(())
}

/// Ten units for each machine, with every kind of constraint.
fn mixed_units(machines: usize) -> Vec<Entry> {
    workload::units(machines, machines * 10)
}

/// Two instances for each machine that all conflict, so that half of them never find a machine.
fn conflicting_units(machines: usize) -> Vec<Entry> {
    let instance = |number| (format!("web@{number}.service"), "Conflicts=web@*".into());
    (0..machines * 2).map(instance).collect()
}

/// Prints a row for each size of cluster, and returns the curves to plot.
fn run_workload(name: &str, units_for: fn(usize) -> Vec<Entry>) -> Result<[Curve; 2]> {
    let mut placing_curve = Curve { name: format!("{name}: placing all"), points: Vec::new() };
    let mut settled_curve = Curve { name: format!("{name}: a pass at rest"), points: Vec::new() };
    for machines in MACHINE_COUNTS {
        let cluster = build_cluster(machines, units_for(machines))?;
        let Measurement { units, waiting, placing, whole, settled } = measure(cluster);
        println!(
            "{name:<12} {machines:>8} {units:>8} {waiting:>8} \
             {placing:>13.1?} {whole:>13.1?} {settled:>15.1?}"
        );
        placing_curve.points.push(Point { units, time: placing });
        settled_curve.points.push(Point { units, time: settled });
    }
    Ok([placing_curve, settled_curve])
}

struct Measurement {
    units: usize,
    /// How many of the units find no machine.
    waiting: usize,
    /// The time of the plan that places every unit.
    placing: Duration,
    /// The time of a plan that has nothing to do, and looks at every unit, as a new leader's does.
    whole: Duration,
    /// The time of such a plan once the machines are settled, which is the leader's usual case.
    settled: Duration,
}

fn measure(cluster: Cluster) -> Measurement {
    let units = cluster.units.len();
    let placing = median_plan_time(&cluster);

    let mut cluster = settle(cluster);
    let placements = cluster.placements.values();
    let waiting = placements.filter(|placement| placement.machine().is_none()).count();
    let whole = median_plan_time(&cluster);

    settle_machines(&mut cluster, &Plan::default());
    let settled = median_plan_time(&cluster);
    Measurement { units, waiting, placing, whole, settled }
}

fn median_plan_time(cluster: &Cluster) -> Duration {
    let mut times = Vec::new();
    for _ in 0..TRIALS {
        let start = Instant::now();
        // The plan is kept until the time is taken, so that freeing it is not measured.
        let _plan = std::hint::black_box(plan(cluster));
        times.push(start.elapsed());
    }
    times.sort();
    times[TRIALS / 2]
}

/// A cluster with the workload's machines and globals, in which none of the units is placed yet.
fn build_cluster(machines: usize, units: Vec<Entry>) -> Result<Cluster> {
    let mut cluster = Cluster::default();
    for host in workload::hosts(machines) {
        let machine = Machine {
            granted_metadata: Default::default(),
            feature_level: Default::default(),
            podman: None,
            id: host.id.parse()?,
            hostname: String::new(),
            metadata: host.metadata.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            resources: host.resources.parse()?,
            availability: Availability::Open,
            condition: None,
        };
        cluster.machines.insert(machine.id.clone(), machine);
    }

    // Units with the same text share one parsed file, as they do in the leader.
    let mut files = HashMap::new();
    for (turn, (name, options)) in (0..).zip(workload::globals().into_iter().chain(units)) {
        let file = Arc::new(UnitFile::parse(workload::text(&options))?);
        let file = files.entry(file.id()).or_insert(file).clone();
        let intent = Intent::new(file.id(), DesiredState::Launched, Nonce(2));
        let spec = Arc::new(UnitSpec::new(name.parse()?, file)?);
        let name = spec.name.clone();
        let unit = Unit { spec, intent };
        if unit.spec.placement.global {
            let rank = Rank { never_started: false, turn };
            cluster.globals.insert(name, Global { unit, rank });
        } else {
            cluster.units.insert(name, unit);
        }
    }
    Ok(cluster)
}
