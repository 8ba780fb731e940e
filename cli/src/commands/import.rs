//! import: taking over from fleet v1.

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_proto::v1::ImportRequest;
use fleet_proto::v1::import_response::Item;
use fleet_proto::v1::import_response::item::Result as Fate;
use fleet_registry::{Login, legacy};
use serde_json::json;

use crate::args::{Connection, Import};
use crate::client::Client;
use crate::connect;
use crate::output::table::align;
use crate::output::{self, complain, json};

/// The answer holds every version of every unit that fleet ever stored.
const LEAST_FETCH_TIME: Duration = Duration::from_secs(60);

pub(crate) async fn run(client: &Client, connection: &Connection, args: &Import) -> Result<bool> {
    let legacy::Export { request, damaged } = legacy::parse(&dump(connection, &args.from)?)?;
    let mut items = client.import(ImportRequest { dry_run: args.dry_run, ..request }).await?;
    let left_out = |(name, detail)| Item { name, result: Fate::LeftOut.into(), detail };
    items.extend(damaged.into_iter().map(left_out));

    let word = |item: &Item| match item.result() {
        Fate::Imported if args.dry_run => "to-import",
        Fate::Imported => "imported",
        Fate::Unchanged => "unchanged",
        Fate::LeftOut | Fate::Unspecified => "left-out",
    };
    if args.format.json {
        let line =
            |item: &Item| json!({"name": item.name, "result": word(item), "detail": item.detail});
        json::print(&items.iter().map(line).collect());
    } else {
        let rows = items.iter().map(|item| [&*item.name, word(item), &*item.detail]);
        let rows = [["NAME", "RESULT", "DETAIL"]].into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(String::from).into()).collect();
        output::print(align(&rows));
    }
    let left_out = items.iter().filter(|item| item.result() == Fate::LeftOut).count();
    if left_out > 0 {
        complain!("{left_out} left out. Any that fleet left running stays so, unmanaged.");
    }
    Ok(left_out == 0)
}

fn dump(connection: &Connection, from: &str) -> Result<Vec<u8>> {
    let Some((scheme, address)) = from.split_once("://") else {
        return std::fs::read(from).with_context(|| format!("cannot read {from}"));
    };
    let (login, host) =
        address.rsplit_once('@').map_or((None, address), |(l, host)| (Some(l), host));
    let login = login.map(|login| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Login { user: user.into(), password: password.into() }
    });
    let (server, tls) = (format!("{scheme}://{host}"), connect::tls(connection)?);
    let timeout = connection.request_timeout().max(LEAST_FETCH_TIME);
    Ok(legacy::fetch(&server, &connection.etcd_key_prefix, &tls, login.as_ref(), timeout)?)
}
