//! A large cluster on real etcd, with only systemd simulated. It needs root.

mod baseline;
mod machines;
mod phases;
mod testbed;
#[path = "../../scheduler/benches/planner/workload.rs"]
mod workload;

use std::path::Path;

use anyhow::Result;

const MACHINES: usize = 1_000;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["machines", etcd, folder, first, end] => {
            runtime.block_on(machines::run(etcd, Path::new(folder), first.parse()?..end.parse()?))
        }
        ["save", etcd, file] => runtime.block_on(baseline::save(etcd, Path::new(file))),
        ["replay", etcd, file] => runtime.block_on(baseline::replay(etcd, Path::new(file))),
        _ => {
            let machines =
                std::env::var("BENCH_MACHINES").map_or(Ok(MACHINES), |count| count.parse());
            phases::run(machines?)
        }
    }
}
