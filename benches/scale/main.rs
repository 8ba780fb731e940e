//! A large cluster on real etcd, with only systemd simulated. It needs root.

mod baseline;
#[allow(dead_code, clippy::unwrap_used, clippy::panic, reason = "it is the tests' driver")]
#[path = "../../tests/cluster/browser.rs"]
mod browser;
mod console;
mod machines;
mod phases;
mod testbed;
mod workers;
#[path = "../../scheduler/benches/planner/workload.rs"]
mod workload;

use std::path::Path;

use anyhow::Result;
use fleet_pki::JoinToken;

use crate::machines::Way;

const MACHINES: usize = 1_000;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["machines", etcd, folder, first, end] => runtime.block_on(machines::run(
            Way::Etcd(etcd),
            Path::new(folder),
            first.parse()?..end.parse()?,
        )),
        ["joining-machines", token, folder, first, end] => {
            let way = Way::Worker(&JoinToken::decode(token)?);
            runtime.block_on(machines::run(way, Path::new(folder), first.parse()?..end.parse()?))
        }
        ["workers", ..] => workers::run(machine_count()?),
        ["save", etcd, file] => runtime.block_on(baseline::save(etcd, Path::new(file))),
        ["replay", etcd, file] => runtime.block_on(baseline::replay(etcd, Path::new(file))),
        _ => phases::run(machine_count()?),
    }
}

fn machine_count() -> Result<usize> {
    Ok(std::env::var("BENCH_MACHINES").map_or(Ok(MACHINES), |count| count.parse())?)
}
