//! Starting all the units at once, and listing them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fleet_lab::median;

use crate::testbed::{INTERVAL, Testbed, until};
use crate::usage::{CpuTimes, memory};
use crate::workload::Entry;

const LISTINGS: usize = 5;
/// A listing takes from the cores what the machines' reports need.
const PAUSE_BETWEEN_LISTINGS: Duration = Duration::from_secs(1);

/// Ends when a listing has shown every unit running, so it includes the time of that listing.
pub fn start_all(testbed: &Testbed, units: &[Entry]) -> Result<()> {
    testbed.write_files(units)?;
    sleep(INTERVAL);
    println!("All units");
    let expected = testbed.observed().starts.len() + units.len();
    let cpu = CpuTimes::read(testbed)?;
    let launched = Instant::now();
    testbed.submit(units)?;
    println!("  submitted in {:.1?}", launched.elapsed());
    until(|| {
        let mut observed = testbed.observed();
        if observed.has_warning("lapsed") {
            observed.print_warnings();
            bail!("the load has cost a machine its session");
        }
        Ok(observed.starts.len() >= expected)
    })?;
    println!("  started in {:.1?}", launched.elapsed());
    await_ready(testbed, units.len())?;
    println!("  listed as running in {:.1?}", launched.elapsed());
    cpu.print_since(testbed)
}

/// Waits until a listing shows this many regular units as ready.
pub fn await_ready(testbed: &Testbed, units: usize) -> Result<()> {
    until(|| {
        let is_done = count_ready(testbed)? >= units;
        if !is_done {
            sleep(PAUSE_BETWEEN_LISTINGS);
        }
        Ok(is_done)
    })
}

/// How many regular units a listing shows as ready.
pub fn count_ready(testbed: &Testbed) -> Result<usize> {
    let listing = testbed.ctl(["list-units", "--no-legend", "--fields=unit,ready"])?;
    Ok(listing.lines().filter(|row| !row.starts_with("global") && row.ends_with("true")).count())
}

pub fn list_units(testbed: &Testbed) -> Result<()> {
    let before = memory(testbed.standby(), "VmRSS:")?;
    let time = median(LISTINGS, |_| {
        let start = Instant::now();
        testbed.ctl(["list-units"]).map(|_| start.elapsed())
    })?;
    let after = memory(testbed.standby(), "VmRSS:")?;
    println!("list-units: {time:.2?}. Its daemon has {before:.0} MiB before, {after:.0} MiB after");
    Ok(())
}
