//! How long the console's pages take to load in Chromium, in the full cluster.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_lab::median;

use crate::browser::{Browser, Process};
use crate::testbed::Testbed;

const TRIALS: usize = 5;

pub fn load_pages(testbed: &Testbed, unit: &str) -> Result<()> {
    let mut command = testbed.lab.on_network(env!("CARGO_BIN_EXE_fleetctl"));
    command.args(["--endpoint", &testbed.standby().endpoint()?, "ui"]);
    let mut ui = Process(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(ui.0.stdout.take().context("it has no output")?).lines();
    let link = lines.next().context("fleetctl ui has printed no link")??;
    let (home, _) = link.split_once("sign-in").context("the link does not sign in")?;
    let browser = Browser::open(&testbed.lab, &link);
    browser.sees("h1", "Overview");

    let load = |page: &str, heading: &str| {
        browser.visit(&format!("{home}{page}"));
        browser.sees("h1", heading);
        let script = "return performance.getEntriesByType('navigation')[0].duration";
        let millis = browser.evaluate(script).as_f64().context("the browser gives no time")?;
        Ok(Duration::from_secs_f64(millis / 1000.0))
    };
    println!("The console");
    for (page, heading) in [
        ("", "Overview"),
        ("units", "Units"),
        ("units?q=77", "Units"),
        ("machines", "Machines"),
        (&format!("units/{unit}"), unit),
    ] {
        println!("  /{page}: {:.2?}", median(TRIALS, |_| load(page, heading))?);
    }
    Ok(())
}
