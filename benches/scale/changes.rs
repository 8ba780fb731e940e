//! Small changes, each from the launch of its command until its machine has started the unit.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_lab::median;

use crate::testbed::Testbed;
use crate::usage::await_quiet;
use crate::workload::{self, Entry};

const TRIALS: usize = 21;
const RESOURCES: &str = "Resources=memory=256M cpu=0.1";
/// What is left of the last change must not slow the next.
const PAUSE: Duration = Duration::from_millis(200);

pub struct ChangeTimes {
    one_more_unit: Duration,
    change_to_global: Duration,
    under_headroom: Duration,
}

impl ChangeTimes {
    pub fn measure(testbed: &Testbed) -> Result<Self> {
        let one_more_unit = time(testbed, new_unit)?;
        let change_to_global = change_to_global(testbed)?;
        testbed.ctl(["headroom", "machine"])?;
        await_quiet(testbed)?;
        let under_headroom = time(testbed, new_unit)?;
        testbed.ctl(["headroom", "off"])?;
        Ok(Self { one_more_unit, change_to_global, under_headroom })
    }

    pub fn print_beside(&self, empty: &Self) {
        println!("In the empty cluster and in the full one, median of {TRIALS}");
        for (change, empty, full) in [
            ("one more unit", empty.one_more_unit, self.one_more_unit),
            ("a global's change", empty.change_to_global, self.change_to_global),
            ("one more under headroom", empty.under_headroom, self.under_headroom),
        ] {
            println!(
                "  {change}: {empty:.1?} and {full:.1?}, {:.2}x",
                full.div_duration_f64(empty)
            );
        }
    }
}

fn new_unit(trial: usize) -> Entry {
    (format!("more@{trial}.service"), RESOURCES.into())
}

/// The global selects one machine, so that the change is as large in any cluster.
fn change_to_global(testbed: &Testbed) -> Result<Duration> {
    let machine = &workload::hosts(1)[0].id;
    testbed.ctl(["metadata", "set", machine, "role=edge"])?;
    let options = format!("Global=true\nMachineMetadata=role=edge\n{RESOURCES}");
    time(testbed, |trial| {
        ("edge.service".into(), format!("{options}\n[Unit]\nDescription={trial}"))
    })
}

fn time(testbed: &Testbed, unit: impl Fn(usize) -> Entry) -> Result<Duration> {
    let time = median(TRIALS, |trial| {
        let unit = [unit(trial)];
        testbed.write_files(&unit)?;
        sleep(PAUSE);
        let launched = Instant::now();
        testbed.submit(&unit)?;
        Ok(testbed.start_since(&unit[0].0, launched)? - launched)
    })?;
    let mut names: Vec<_> = (0..TRIALS).map(|trial| unit(trial).0).collect();
    names.dedup();
    testbed.ctl(["destroy"].into_iter().chain(names.iter().map(String::as_str)))?;
    testbed.observed().starts.retain(|name, _| !names.contains(name));
    Ok(time)
}
