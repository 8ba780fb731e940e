//! `capacity`, `check`, `headroom` and `snapshot`: questions about room, which are answered by
//! running the scheduler on a copy of the cluster.

use anyhow::{Context, Result, bail};
use fleet_model::{Cluster, FailureDomain, Replace, Snapshot, UnitName, UnitSpec};
use fleet_scheduler::effects::Effects;
use fleet_scheduler::{Limit, Loss};
use serde_json::{Value, json};

use crate::args::capacity::{Capacity, Check, Headroom};
use crate::args::{Connection, Mode, Simulation};
use crate::connect;
use crate::exit::Exit;
use crate::input::{Store, UnitArg, resolve};
use crate::output::format::{self, Length};
use crate::output::{self, json, moves, say, table};
use crate::simulation::Simulator;

/// Prints the cluster as JSON, or with `--save` writes it to a file.
pub(super) async fn snapshot(connection: &Connection, args: &Simulation) -> Result<Exit> {
    let simulator = Simulator::load(connection, args).await?;
    if args.save.is_none() {
        say!("{}", simulator.snapshot.to_json());
    }
    simulator.finish()
}

/// Says how many more copies of a unit fit, and what runs out first.
pub(super) async fn capacity(connection: &Connection, args: &Capacity) -> Result<Exit> {
    let mut simulator = Simulator::load(connection, &args.simulation).await?;
    simulator.schedule();
    let unit = UnitArg::parse(&args.unit)?;
    let spec = local_or_stored_spec(&simulator.snapshot, &unit).await?;
    let capacity = fleet_scheduler::capacity(simulator.snapshot.cluster.clone(), &spec)?;
    let exit = simulator.finish()?;

    let name = &unit.name;
    if args.format.json {
        let machines = capacity.machines.iter().map(|(id, fit)| match fit {
            Some((count, limit)) => json!({"id": id, "fits": count, "limit": limit.to_string()}),
            None => json!({"id": id, "fits": null, "limit": null}),
        });
        json::print(&json!({
            "unit": name,
            "fits": capacity.total(),
            "limit": capacity.limit().map(ToString::to_string),
            "machines": machines.collect::<Value>(),
        }));
        return Ok(exit);
    }
    let rows = capacity.machines.iter().map(|(id, fit)| {
        let machine = format::machine_id(id.as_str(), Length::Short);
        match fit {
            Some((count, limit)) => vec![machine, count.to_string(), limit.to_string()],
            None => vec![machine, "any".into(), "-".into()],
        }
    });
    say!("{}\n", capacity_sentence(name, capacity.total(), capacity.limit()));
    output::print(table::with_header(&["MACHINE", "FITS", "LIMIT"], rows));
    Ok(exit)
}

/// The unit as `start --replace` would have it.
async fn local_or_stored_spec(snapshot: &Snapshot, unit: &UnitArg) -> Result<UnitSpec> {
    let units = std::slice::from_ref(unit);
    let source = resolve(Store::Snapshot(snapshot), units, Replace::UnlessFurther).await?.pop();
    let text = source.and_then(|source| source.text);
    let from_text = text.and_then(|text| fleet_model::check(&unit.name, &text.contents).spec);
    let stored = || snapshot.unit(&unit.name).map(|stored| UnitSpec::clone(&stored.spec));
    from_text.or_else(stored).context("the unit has no text")
}

fn capacity_sentence(name: &UnitName, total: Option<u64>, limit: Option<&Limit>) -> String {
    let Some(total) = total else {
        return format!(
            "Any number of {name} fit: it has no Resources=, and no Conflicts= with its like"
        );
    };
    match limit {
        Some(Limit::Untried) => format!("At least {total} more of {name} fit"),
        Some(Limit::Conflicts) => {
            format!("{total} more of {name} fit; Conflicts= rules out any further")
        }
        Some(limit @ (Limit::Resource(_) | Limit::Headroom)) => {
            format!("{total} more of {name} fit; {limit} runs out first")
        }
        _ => format!("{total} more of {name} fit; no machine suits it"),
    }
}

/// Says whether every unit would find a place after any one loss, and fails if not.
pub(super) async fn check(connection: &Connection, args: &Check) -> Result<Exit> {
    let mut simulator = Simulator::load(connection, &args.simulation).await?;
    simulator.schedule();
    let cluster = &simulator.snapshot.cluster;
    let report = CheckReport {
        domain: &args.by,
        unplaced: unplaced(cluster),
        losses: fleet_scheduler::check(cluster, &args.by)?,
    };
    let exit = simulator.finish()?;
    if args.format.json {
        json::print(&report.json());
    } else {
        report.print();
    }
    Ok(exit.and(Exit::success_if(report.passes())))
}

/// What `check` has found.
struct CheckReport<'a> {
    domain: &'a FailureDomain,
    /// The units that have no place even now, with the reasons.
    unplaced: Vec<(&'a UnitName, &'a String)>,
    losses: Vec<Loss>,
}

impl CheckReport<'_> {
    fn harmful_losses(&self) -> impl Iterator<Item = &Loss> {
        self.losses.iter().filter(|loss| !loss.stranded.is_empty())
    }

    fn passes(&self) -> bool {
        self.unplaced.is_empty() && self.harmful_losses().next().is_none()
    }

    fn print(&self) {
        let domain = self.domain;
        for (unit, reason) in &self.unplaced {
            say!("{unit} has no place even now: {reason}");
        }
        for Loss { zone, machines, units, stranded } in self.harmful_losses() {
            let lost = match zone {
                Some(zone) => format!("{domain}={zone}"),
                None => format!("machine {}", machines.first().map_or("", |id| id.short())),
            };
            say!("Without {lost}, {} of its {units} units would find no place:", stranded.len());
            for (unit, reason) in stranded {
                say!("  {unit}: {reason}");
            }
        }
        let tried = self.losses.len();
        if self.passes() {
            say!(
                "Every unit would find a place after the loss of any one {domain} ({tried} tried)"
            );
        } else {
            let harmful = self.harmful_losses().count();
            say!("{harmful} of {tried} losses would leave further units without a place");
        }
    }

    fn json(&self) -> Value {
        let losses = self.losses.iter().map(|loss| {
            json!({
                "zone": loss.zone,
                "machines": loss.machines,
                "units": loss.units,
                "stranded": reasons_json(&loss.stranded),
            })
        });
        json!({
            "by": self.domain.to_string(),
            "ok": self.passes(),
            "waiting": reasons_json(self.unplaced.iter().copied()),
            "losses": losses.collect::<Value>(),
        })
    }
}

fn reasons_json<'a>(units: impl IntoIterator<Item = (&'a UnitName, &'a String)>) -> Value {
    units.into_iter().map(|(unit, reason)| json!({"unit": unit, "reason": reason})).collect()
}

fn unplaced(cluster: &Cluster) -> Vec<(&UnitName, &String)> {
    let unplaced = cluster.placements.iter().filter(|(_, placement)| placement.machine().is_none());
    unplaced.map(|(name, placement)| (name, &placement.reason)).collect()
}

const HEADROOM_OFF: &str = "off";

/// What `headroom` is asked to do.
enum HeadroomChange {
    Keep,
    TurnOff,
    Set(FailureDomain),
}

impl HeadroomChange {
    fn parse(word: Option<&str>) -> Result<Self> {
        match word {
            None => Ok(Self::Keep),
            Some(HEADROOM_OFF) => Ok(Self::TurnOff),
            // It would otherwise be taken for a metadata key.
            Some("on") => {
                bail!("say what to keep headroom for: `machine`, or a metadata key such as az")
            }
            Some(domain) => Ok(Self::Set(domain.parse()?)),
        }
    }
}

/// Prints the loss that new units must leave room for, after changing it if one is given.
pub(super) async fn headroom(connection: &Connection, args: &Headroom) -> Result<Exit> {
    let change = HeadroomChange::parse(args.by.as_deref())?;
    if args.simulation.mode()? == Mode::DryRun {
        return simulate_headroom(connection, args, change).await;
    }
    let new_value = match change {
        HeadroomChange::Keep => None,
        HeadroomChange::TurnOff => Some(String::new()),
        HeadroomChange::Set(domain) => Some(domain.to_string()),
    };
    let domain = connect::client(connection)?.headroom(new_value).await?;
    print_headroom(args, &domain, None);
    Ok(Exit::SUCCESS)
}

async fn simulate_headroom(
    connection: &Connection,
    args: &Headroom,
    change: HeadroomChange,
) -> Result<Exit> {
    let mut simulator = Simulator::load(connection, &args.simulation).await?;
    let cluster = &mut simulator.snapshot.cluster;
    match change {
        HeadroomChange::Keep => {}
        HeadroomChange::TurnOff => cluster.headroom = None,
        HeadroomChange::Set(domain) => {
            domain.check_against(cluster.machines.values())?;
            cluster.headroom = Some(domain);
        }
    }
    simulator.schedule();
    let exit = simulator.finish()?;
    let domain = format::or_empty(simulator.snapshot.cluster.headroom.as_ref());
    print_headroom(args, &domain, Some(&simulator.effects()));
    Ok(exit)
}

/// `domain` is empty if no headroom is kept. Only a dry run has effects.
fn print_headroom(args: &Headroom, domain: &str, effects: Option<&Effects>) {
    let domain = format::non_empty(domain);
    if args.format.json {
        let mut value = json!({"headroom": domain});
        if let Some(effects) = effects {
            value = moves::with_effects(value, effects);
        }
        json::print(&value);
    } else {
        say!("{}", domain.unwrap_or(HEADROOM_OFF));
        if let Some(effects) = effects {
            moves::print_effects(effects);
        }
    }
}
