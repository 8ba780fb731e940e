//! cat and explain.

use anyhow::Result;
use fleet_proto::v1::explain_response::Verdict;
use fleet_proto::v1::{ExplainResponse, State};

use crate::args::One;
use crate::client::Client;
use crate::output::table::align;
use crate::output::{self, json, say};
use crate::sources::{Argument, warn_of_legacy_readings};

pub(crate) async fn cat(client: &Client, args: &One) -> Result<bool> {
    let unit = client.unit(&Argument::parse(&args.unit)?.name).await?;
    warn_of_legacy_readings([&unit]);
    if args.format.json {
        let mut value = json::unit(&unit);
        value["contents"] = unit.contents.into();
        json::print(&value);
    } else {
        output::print_file(&unit.contents);
    }
    Ok(true)
}

pub(crate) async fn explain(client: &Client, args: &One) -> Result<bool> {
    let name = Argument::parse(&args.unit)?.name;
    let explanation = client.explanation(&name).await?;
    if args.format.json {
        json::print(&json::explanation(&explanation));
        return Ok(true);
    }
    let ExplainResponse { unit, reason, machines } = explanation;
    let unit = unit.unwrap_or_default();
    match &unit.machine {
        Some(machine) => say!("{name} is on {}: {reason}", output::machine(machine, false)),
        None if unit.desired_state() == State::Inactive => say!("{name} is inactive: {reason}"),
        None if unit.global => say!("{name} is {}: {reason}", output::state(unit.desired_state())),
        None => say!("{name} is not placed: {reason}"),
    }
    if !machines.is_empty() {
        let header = vec!["MACHINE".into(), "VERDICT".into()];
        let rows: Vec<_> = [header].into_iter().chain(machines.iter().map(row)).collect();
        say!("");
        output::print(align(&rows));
    }
    Ok(true)
}

fn row(Verdict { machine, obstacle, report }: &Verdict) -> Vec<String> {
    let verdict = match (obstacle.as_str(), report.as_str()) {
        ("", "") => "would fit".into(),
        ("", report) => report.into(),
        (obstacle, _) => format!("ruled out: {obstacle}"),
    };
    vec![output::machine(&machine.clone().unwrap_or_default(), false), verdict]
}
