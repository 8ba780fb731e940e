//! Which units a machine starts when it boots alone.

use fleet_model::{DesiredState, History};

use super::host::{Host, ONESHOT, V1, name};
use crate::state::BootUnits;

const WAITS: &str = "[X-Fleet]\nOnMachineLoss=wait\n";

/// The units that would be launched, and in brackets those that would only be installed.
fn boot(host: &Host) -> String {
    let units = BootUnits::of(&host.desired).units;
    let words = units.iter().map(|unit| match unit.intent.state {
        DesiredState::Launched => unit.spec.name.as_str().trim_end_matches(".service").to_owned(),
        _ => format!("({})", unit.spec.name.as_str().trim_end_matches(".service")),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn with_services(services: &[(&str, &str)]) -> Host {
    let mut host = Host::new();
    for (short, options) in services {
        host.want(short, &format!("{V1}[X-Fleet]\n{options}\n"));
    }
    host
}

#[test]
fn only_units_that_the_leader_never_moves_are_started() {
    let mut host = with_services(&[
        ("data", "Stateful=true"),
        ("fenced", "OnMachineLoss=fence\nMachineID=11111111"),
        ("global", "Global=true"),
        ("no-data-yet", "Stateful=true"),
        ("pinned", "MachineID=11111111"),
        ("plain", ""),
        ("waits", "OnMachineLoss=wait"),
    ]);
    let never_run = History { has_never_run: true, ..History::default() };
    host.desired.histories.insert(name("no-data-yet"), never_run);
    assert_eq!(boot(&host), "data global pinned waits");
}

#[test]
fn a_member_that_stays_holds_its_whole_group_but_a_global_holds_nothing() {
    let host = with_services(&[
        ("db", "Stateful=true\nMachineOf=disk.service"),
        ("disk", ""),
        ("exporter", "MachineOf=sidecar.service"),
        ("global", "Global=true"),
        ("near-global", "MachineOf=global.service"),
        ("sidecar", "MachineOf=db.service"),
    ]);
    assert_eq!(boot(&host), "db disk exporter global sidecar");
}

#[test]
fn a_unit_that_needs_one_which_is_left_out_is_left_out_too() {
    let host = with_services(&[
        ("fenced", "OnMachineLoss=fence"),
        ("follows-fenced", "OnMachineLoss=wait\nMachineOf=fenced.service"),
        ("plain", ""),
        ("requires-host-unit", "Global=true\n[Unit]\nRequires=dbus.service"),
        ("requires-plain", "Global=true\n[Unit]\nRequires=plain.service"),
        ("second-hand", "Global=true\n[Unit]\nRequires=requires-plain.service"),
    ]);
    assert_eq!(boot(&host), "requires-host-unit");
}

#[test]
fn a_oneshot_runs_only_if_it_prepares_the_host() {
    let mut host = Host::new();
    host.want("app", &format!("[Unit]\nRequires=setup.service\n{V1}{WAITS}"));
    host.want("migration", &format!("{ONESHOT}{WAITS}"));
    host.want("setup", &format!("{ONESHOT}{WAITS}"));
    host.want("stopped", &format!("{V1}{WAITS}")).state = DesiredState::Loaded;
    assert_eq!(boot(&host), "app (migration) setup (stopped)");
}
