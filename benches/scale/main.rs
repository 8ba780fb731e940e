//! A large cluster from `init` and `join`, with only the workers' systemd simulated. It needs root.

#[allow(dead_code, clippy::unwrap_used, clippy::panic, reason = "it is the tests' driver")]
#[path = "../../tests/cluster/browser.rs"]
mod browser;
mod changes;
mod console;
mod failures;
mod fill;
mod machines;
mod observations;
mod testbed;
mod usage;
#[path = "../../scheduler/benches/planner/workload.rs"]
mod workload;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use fleet_pki::JoinToken;

use crate::changes::ChangeTimes;
use crate::testbed::Testbed;

const MACHINES: usize = 5_000;
const UNITS_PER_MACHINE: usize = 30;
const EMPTY_CLUSTER: usize = 3;
const LOST_MACHINES: usize = 100;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["machines", token, folder, first, end] => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let numbers = first.parse()?..end.parse()?;
            runtime.block_on(machines::run(&JoinToken::decode(token)?, Path::new(folder), numbers))
        }
        _ => run(std::env::var("BENCH_MACHINES").map_or(Ok(MACHINES), |count| count.parse())?),
    }
}

fn run(machines: usize) -> Result<()> {
    ensure!(machines >= 3 * LOST_MACHINES, "BENCH_MACHINES must be at least {}", 3 * LOST_MACHINES);
    let units = workload::units(machines, machines * UNITS_PER_MACHINE);
    println!("{machines} workers with agent_ttl={:?}, and {} units", machines::ttl()?, units.len());
    let mut testbed = Testbed::boot()?;
    testbed.add_machines(0..EMPTY_CLUSTER)?;
    testbed.start(&workload::globals())?;
    let when_empty = ChangeTimes::measure(&testbed)?;
    usage::print_memory(&testbed, "in the empty cluster")?;

    let kept = machines - LOST_MACHINES;
    let began = Instant::now();
    testbed.add_machines(EMPTY_CLUSTER..kept)?;
    testbed.add_machines(kept..machines)?;
    println!("All workers have joined in {:.1?}", began.elapsed());

    fill::start_all(&testbed, &units)?;
    usage::print_idle(&testbed)?;
    ChangeTimes::measure(&testbed)?.print_beside(&when_empty);
    fill::list_units(&testbed)?;
    console::load_pages(&testbed, &units[0].0)?;
    failures::lose_last_process(&mut testbed, kept..machines)?;
    usage::print_memory(&testbed, "in the full cluster")?;
    failures::restart_control_daemons(&testbed, kept)?;
    failures::stop_control_daemons(&testbed, kept)?;
    failures::cut_off_leader(&testbed, kept)?;
    testbed.observed().print_warnings();
    Ok(())
}
