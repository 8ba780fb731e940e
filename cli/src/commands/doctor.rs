//! `doctor`.

use anyhow::Result;
use fleet_client::Client;
use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;
use serde_json::{Value, json};

use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, SafeText, format, json, table};

/// Prints what each of fleetd's checks has found. It fails for a problem, and not for a warning.
pub(super) async fn doctor(client: &Client, format: Format) -> Result<Exit> {
    let findings = client.diagnose().await?;
    if format.json {
        json::print_list(&findings, to_json);
    } else {
        output::print(render(&findings));
    }
    let is_harmless = |finding: &Finding| matches!(finding.level(), Level::Ok | Level::Warning);
    Ok(Exit::success_if(findings.iter().all(is_harmless)))
}

fn level(finding: &Finding) -> &'static str {
    match finding.level() {
        Level::Ok => "ok",
        Level::Warning => "warning",
        // A level that we do not know must not pass for a harmless one.
        Level::Problem | Level::Unspecified => "problem",
    }
}

/// A row for each finding, with any advice in a row below it.
fn render(findings: &[Finding]) -> SafeText {
    let mut rows = Vec::new();
    for finding in findings {
        rows.push(vec![level(finding).into(), finding.check.clone(), finding.detail.clone()]);
        if !finding.advice.is_empty() {
            rows.push(vec![String::new(), String::new(), format!("{}.", finding.advice)]);
        }
    }
    table::align(rows)
}

fn to_json(finding: &Finding) -> Value {
    json!({
        "check": finding.check,
        "level": level(finding),
        "detail": finding.detail,
        "advice": format::non_empty(&finding.advice),
    })
}
