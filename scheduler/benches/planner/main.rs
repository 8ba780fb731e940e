//! The planner alone, with no etcd and no systemd.

mod plot;
mod workload;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_model::{
    Availability, Cluster, DesiredState, Global, Intent, Machine, Nonce, Rank, Unit, UnitFile,
    UnitSpec,
};
use fleet_scheduler::plan;
use workload::Entry;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZES: [usize; 3] = [100, 1_000, 10_000];
const TRIALS: usize = 3;

fn main() -> Result<()> {
    println!("workload     machines    units  waiting   placing all  a whole pass  a pass at rest");
    let rivals = |machines| {
        (0..machines * 2).map(|n| (format!("web@{n}.service"), "Conflicts=web@*".into())).collect()
    };
    let mixed = measure("mixed", |machines| workload::units(machines, machines * 10))?;
    let curves = [mixed, measure("rivals", rivals)?].concat();
    std::env::var_os("BENCH_PLOT").map_or(Ok(()), |file| plot::draw(file.as_ref(), &curves))
}

fn measure(name: &str, units: fn(usize) -> Vec<Entry>) -> Result<[plot::Curve; 2]> {
    let mut curves =
        ["placing all", "a pass at rest"].map(|what| (format!("{name}: {what}"), Vec::new()));
    for machines in SIZES {
        let cluster = cluster(machines, units(machines))?;
        let (count, placing) = (cluster.units.len(), median(&cluster));
        let mut settled = fleet_scheduler::settle(cluster);
        let waiting =
            settled.placements.values().filter(|placement| placement.machine().is_none()).count();
        let whole = median(&settled);
        settled.rest(std::iter::empty());
        let settled = median(&settled);
        println!(
            "{name:<12} {machines:>8} {count:>8} {waiting:>8} {placing:>13.1?} {whole:>13.1?} {settled:>15.1?}"
        );
        for ((_, points), time) in curves.iter_mut().zip([placing, settled]) {
            points.push((count as f64, time.as_secs_f64() * 1e3));
        }
    }
    Ok(curves)
}

fn median(cluster: &Cluster) -> Duration {
    let mut times = [(); TRIALS].map(|()| {
        let start = Instant::now();
        let _plan = std::hint::black_box(plan(cluster));
        start.elapsed()
    });
    times.sort();
    times[TRIALS / 2]
}

fn cluster(machines: usize, units: Vec<Entry>) -> Result<Cluster> {
    let mut cluster = Cluster::default();
    for host in workload::hosts(machines) {
        let machine = Machine {
            feature_level: Default::default(),
            id: host.id.parse()?,
            hostname: String::new(),
            metadata: host.metadata.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            resources: host.resources.parse()?,
            availability: Availability::Open,
            trouble: None,
        };
        cluster.machines.insert(machine.id.clone(), machine);
    }
    let mut files = std::collections::HashMap::new();
    for (turn, (name, options)) in (0..).zip(workload::globals().into_iter().chain(units)) {
        let file = Arc::new(UnitFile::parse(workload::text(&options))?);
        let spec =
            Arc::new(UnitSpec::new(name.parse()?, files.entry(file.id()).or_insert(file).clone())?);
        let intent = Intent::new(spec.file.id(), DesiredState::Launched, Nonce(2));
        let (name, unit) = (spec.name.clone(), Unit { spec, intent });
        match unit.spec.placement.global {
            true => drop(
                cluster
                    .globals
                    .insert(name, Global { unit, rank: Rank { never_started: false, turn } }),
            ),
            false => drop(cluster.units.insert(name, unit)),
        }
    }
    Ok(cluster)
}
