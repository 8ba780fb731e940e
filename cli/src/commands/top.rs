//! `top`: what units and machines use, beside what is reserved for them.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use fleet_client::Client;
use fleet_model::Resource;
use fleet_proto::v1::usage_response::{Machine, Unit};
use fleet_proto::v1::{Amounts, UsageRequest, UsageResponse};
use serde_json::{Value, json};

use crate::args::filter::{SortKey, Top};
use crate::exit::Exit;
use crate::output::format::non_empty;
use crate::output::{Stream, complain, describe_client_error, json, print, say, table};
use crate::{lookup, terminal};

/// A measurement takes a second of its own.
const PAUSE: Duration = Duration::from_secs(1);
/// The lines that the two headers, the gap, the counts of the rest and the cursor take.
const LINES_OF_FRAME: usize = 6;

pub(super) async fn top(client: &Client, args: &Top) -> Result<Exit> {
    let filter = lookup::unit_filter(client, &args.filter, args.machine.as_deref()).await?;
    let request = UsageRequest { filter: Some(filter), with_reserved: true };
    let measure =
        async || client.usage(request.clone()).await.map(|usage| sorted(usage, args.sort));
    let first = measure().await?;
    if args.format.json {
        json::print(&usage_json(&first));
    } else if args.once || !Stream::Stdout.is_terminal() {
        print_tables(&first, usize::MAX);
    } else {
        let mut latest = Ok::<_, fleet_client::Error>(first);
        loop {
            Stream::Stdout.clear_screen();
            match latest {
                Ok(usage) => print_tables(
                    &usage,
                    terminal::window().map_or(usize::MAX, |it| it.rows as usize),
                ),
                Err(error) if error.is_transient() => {
                    complain!("{}; trying again", describe_client_error(&error))
                }
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(PAUSE).await;
            latest = measure().await;
        }
    }
    Ok(Exit::success_if(first.machines.iter().all(|machine| machine.error.is_empty())))
}

/// A machine that could not be measured comes first, so that it is not cut off the screen.
fn sorted(mut usage: UsageResponse, key: SortKey) -> UsageResponse {
    let rank = |used: Option<Amounts>| {
        let Amounts { cpu, memory } = used.unwrap_or_default();
        Reverse(match key {
            SortKey::Cpu => (cpu, memory),
            SortKey::Memory => (memory, cpu),
            SortKey::Name => (None, None),
        })
    };
    usage
        .machines
        .sort_by_cached_key(|it| (it.error.is_empty(), rank(it.used), it.hostname.clone()));
    usage.units.sort_by_cached_key(|it| (rank(it.used), it.name.clone()));
    usage
}

/// Prints as much as fits in that many lines, of which machines get a third at most.
fn print_tables(usage: &UsageResponse, lines: usize) {
    let room = lines.saturating_sub(LINES_OF_FRAME);
    let machines = usage.machines.len().min((room / 3).max(room.saturating_sub(usage.units.len())));
    let units = usage.units.len().min(room - machines);

    let header = ["MACHINE", "CPU", "RESERVED", "OFFERED", "MEMORY", "RESERVED", "OFFERED"];
    let rows = usage.machines[..machines]
        .iter()
        .map(|it| [vec![it.hostname.clone()], cells(&[it.used, it.reserved, it.offered])].concat());
    print(table::with_header(&header, rows));
    say_rest(usage.machines.len() - machines);
    for machine in usage.machines[..machines].iter().filter(|it| !it.error.is_empty()) {
        complain!("Error: {} and its units are not measured: {}", machine.hostname, machine.error);
    }

    say!("");
    let rows = usage.units[..units].iter().map(|it| {
        [vec![it.name.clone(), hostname(usage, it).into()], cells(&[it.used, it.reserved])].concat()
    });
    print(table::with_header(&["UNIT", "MACHINE", "CPU", "RESERVED", "MEMORY", "RESERVED"], rows));
    say_rest(usage.units.len() - units);
}

fn say_rest(count: usize) {
    if count > 0 {
        say!("and {count} more");
    }
}

/// The CPU of each of the amounts, and then the memory of each.
fn cells(all: &[Option<Amounts>]) -> Vec<String> {
    let cell = |resource: Resource, amount: Option<u64>| {
        amount.map_or("-".into(), |it| resource.format_rounded(it))
    };
    let cpu = all.iter().map(|it| cell(Resource::Cpu, it.and_then(|it| it.cpu)));
    let memory = all.iter().map(|it| cell(Resource::Memory, it.and_then(|it| it.memory)));
    cpu.chain(memory).collect()
}

fn hostname<'a>(usage: &'a UsageResponse, unit: &Unit) -> &'a str {
    usage.machines.iter().find(|it| it.id == unit.machine).map_or("", |it| &it.hostname)
}

fn usage_json(usage: &UsageResponse) -> Value {
    let amounts = |amounts: Option<Amounts>| {
        let Amounts { cpu, memory } = amounts.unwrap_or_default();
        json!({"cpu": cpu.map(|millicores| millicores as f64 / 1000.0), "memory": memory})
    };
    let machine = |it: &Machine| {
        json!({
            "id": it.id,
            "hostname": it.hostname,
            "used": amounts(it.used),
            "reserved": amounts(it.reserved),
            "offered": amounts(it.offered),
            "error": non_empty(&it.error),
        })
    };
    let unit = |it: &Unit| json!({"name": it.name, "machine": it.machine, "used": amounts(it.used), "reserved": amounts(it.reserved)});
    json!({
        "machines": usage.machines.iter().map(machine).collect::<Value>(),
        "units": usage.units.iter().map(unit).collect::<Value>(),
    })
}
