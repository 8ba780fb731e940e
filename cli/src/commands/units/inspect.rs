//! `cat` and `explain`.

use anyhow::Result;
use fleet_client::Client;
use fleet_proto::v1::explain_response::Verdict;
use fleet_proto::v1::{ExplainResponse, State};

use crate::args::units::OneUnit;
use crate::exit::Exit;
use crate::input::{UnitArg, warn_of_legacy_readings};
use crate::lookup;
use crate::output::format::{self, Length};
use crate::output::{self, json, say, table};

/// Prints a unit file as it was submitted.
pub(crate) async fn cat(client: &Client, args: &OneUnit) -> Result<Exit> {
    let name = UnitArg::parse(&args.unit)?.name;
    let unit = lookup::unit_with_text(client, &name).await?;
    warn_of_legacy_readings([&unit]);
    if args.format.json {
        let mut value = json::unit(&unit);
        value["contents"] = unit.contents.into();
        json::print(&value);
    } else {
        output::print_file(&unit.contents);
    }
    Ok(Exit::SUCCESS)
}

/// Says where a unit is and why, and what rules out each other machine.
pub(crate) async fn explain(client: &Client, args: &OneUnit) -> Result<Exit> {
    let name = UnitArg::parse(&args.unit)?.name;
    let explanation = client.explain(&name).await?;
    if args.format.json {
        json::print(&json::explanation(&explanation));
        return Ok(Exit::SUCCESS);
    }
    let ExplainResponse { unit, reason, machines } = explanation;
    let unit = unit.unwrap_or_default();
    let state = match &unit.machine {
        Some(machine) => format!("on {}", format::machine(machine, Length::Short)),
        None if unit.global || unit.desired_state() == State::Inactive => {
            format::state(unit.desired_state()).to_owned()
        }
        None => "not placed".to_owned(),
    };
    say!("{name} is {state}: {reason}");
    if !machines.is_empty() {
        say!("");
        output::print(table::with_header(&["MACHINE", "VERDICT"], machines.into_iter().map(row)));
    }
    Ok(Exit::SUCCESS)
}

fn row(Verdict { machine, obstacle, report }: Verdict) -> Vec<String> {
    let verdict = if !obstacle.is_empty() {
        format!("ruled out: {obstacle}")
    } else if !report.is_empty() {
        report
    } else {
        "would fit".to_owned()
    };
    vec![format::machine(&machine.unwrap_or_default(), Length::Short), verdict]
}
