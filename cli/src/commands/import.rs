//! `import`: taking over from fleet v1.

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::Client;
use fleet_proto::v1::ImportRequest;
use fleet_proto::v1::import_response::Item;
use fleet_proto::v1::import_response::item::Result as ItemResult;
use serde_json::json;

use crate::args::Connection;
use crate::args::import::Import;
use crate::connect;
use crate::etcd::{self, Export};
use crate::exit::Exit;
use crate::output::{self, complain, json, table};

/// The answer holds every version of every unit that fleet ever stored, so it may be slow.
const MIN_FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Imports fleet's units, placements and metadata. It fails if any had to be left out.
pub(super) async fn import(
    client: &Client,
    connection: &Connection,
    args: &Import,
) -> Result<Exit> {
    let dump = read_dump(connection, &args.from)?;
    let Export { request, damaged } = etcd::parse_fleet_dump(&dump)?;
    let mut items = client.import(ImportRequest { dry_run: args.dry_run, ..request }).await?;
    for (name, detail) in damaged {
        items.push(Item { name, result: ItemResult::LeftOut.into(), detail });
    }
    print_items(&items, args);

    let left_out = items.iter().filter(|item| item.result() == ItemResult::LeftOut).count();
    if left_out > 0 {
        complain!("{left_out} left out. Any that fleet left running stays so, unmanaged.");
    }
    Ok(Exit::success_if(left_out == 0))
}

/// Reads `--from`, which is a URL or a file.
fn read_dump(connection: &Connection, from: &str) -> Result<Vec<u8>> {
    if !from.contains("://") {
        return std::fs::read(from).with_context(|| format!("cannot read {from}"));
    }
    let tls = connect::tls(connection)?;
    let timeout = connection.request_timeout().max(MIN_FETCH_TIMEOUT);
    etcd::fetch_fleet_dump(from, &connection.etcd_key_prefix, &tls, timeout)
}

fn print_items(items: &[Item], args: &Import) {
    let result = |item: &Item| match item.result() {
        ItemResult::Imported if args.dry_run => "to-import",
        ItemResult::Imported => "imported",
        ItemResult::Unchanged => "unchanged",
        ItemResult::LeftOut | ItemResult::Unspecified => "left-out",
    };
    if args.format.json {
        let to_json =
            |item: &Item| json!({"name": item.name, "result": result(item), "detail": item.detail});
        json::print_list(items, to_json);
    } else {
        let row = |item: &Item| vec![item.name.clone(), result(item).into(), item.detail.clone()];
        output::print(table::with_header(&["NAME", "RESULT", "DETAIL"], items.iter().map(row)));
    }
}
