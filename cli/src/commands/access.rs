//! credential, join-token and remove-machine.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_proto::v1::list_credentials_response::Credential;
use fleet_proto::{ROLES, meaning, v1 as pb};
use serde_json::json;

use super::{list, moves};
use crate::args::{Connection, Drain, Issue, Listing, Moving, RemoveMachine, Role, Wait};
use crate::client::Client;
use crate::credential::CredentialFile;
use crate::files;
use crate::output::table::{Field, Table};
use crate::output::{complain, say, time};

const FIELDS: &[Field<Credential>] = &[
    ("name", |credential, _| credential.name.clone()),
    ("role", |credential, _| role(credential)),
    ("created", |credential, _| time(credential.created)),
    ("expires", |credential, _| credential.expires.map(time).unwrap_or_default()),
    ("disabled", |credential, _| credential.disabled.to_string()),
];

fn role(credential: &Credential) -> String {
    meaning(&ROLES, credential.role).map_or("unknown".into(), |role| role.to_string())
}

async fn ask(
    client: &Client,
    name: &str,
    role: pb::Role,
    lifetime: Option<Duration>,
) -> Result<pb::IssueCredentialResponse> {
    let request = pb::IssueCredentialRequest {
        name: name.into(),
        role: role.into(),
        lifetime_seconds: lifetime.map(|time| time.as_secs().max(1)),
    };
    client.call(client.api().issue_credential(request)).await
}

pub(crate) async fn join_token(client: &Client, control: bool, lifetime: Duration) -> Result<bool> {
    let role = if control { pb::Role::JoinControl } else { pb::Role::JoinWorker };
    say!("{}", ask(client, "", role, Some(lifetime)).await?.token);
    Ok(true)
}

pub(crate) async fn issue(client: &Client, args: &Issue) -> Result<bool> {
    // It may be the only copy of another credential.
    ensure!(
        !files::has_contents(&args.file),
        "{} exists; delete it, or choose another name",
        args.file.display()
    );
    let role = match args.role {
        Role::Admin => pb::Role::Admin,
        Role::ReadOnly => pb::Role::ReadOnly,
    };
    let pb::IssueCredentialResponse { name, token, authority, endpoints } =
        ask(client, &args.name, role, args.expires).await?;
    let file = CredentialFile {
        token,
        endpoints,
        authority: Some(authority).filter(|pem| !pem.is_empty()),
    };
    if let Err(error) = files::write(&args.file, &(serde_json::to_string_pretty(&file)? + "\n")) {
        // Nobody has the token, and the name should be free for another try.
        withdraw(client, &name)
            .await
            .with_context(|| format!("{error:#}, and {name} could not be revoked"))?;
        return Err(error);
    }
    Ok(true)
}

pub(crate) async fn list(client: &Client, args: &Listing) -> Result<bool> {
    let table = Table::new(FIELDS, "name,role,created,expires", args)?;
    let answer = client.call(client.api().list_credentials(pb::ListCredentialsRequest {})).await?;
    let to_json = |credential: &Credential| {
        json!({
            "name": credential.name,
            "role": role(credential),
            "created": time(credential.created),
            "expires": credential.expires.map(time),
            "disabled": credential.disabled,
        })
    };
    for Credential { name, .. } in answer.credentials.iter().filter(|it| it.disabled) {
        complain!("WARNING: {name} is disabled until `fleetctl credential confirm {name}`");
    }
    Ok(list::show(&table, &answer.credentials, to_json, &answer.unreadable))
}

async fn withdraw(client: &Client, name: &str) -> Result<()> {
    client
        .call(client.api().revoke_credential(pb::RevokeCredentialRequest { name: name.into() }))
        .await
        .map(drop)
}

pub(crate) async fn revoke(client: &Client, name: &str) -> Result<bool> {
    withdraw(client, name).await?;
    say!("Revoked {name}");
    Ok(true)
}

pub(crate) async fn confirm(client: &Client, names: &[String]) -> Result<bool> {
    for name in names {
        let request = pb::ConfirmCredentialRequest { name: name.clone() };
        client.call(client.api().confirm_credential(request)).await?;
        say!("Confirmed {name}");
    }
    Ok(true)
}

pub(crate) async fn remove_machine(
    client: &Client,
    connection: &Connection,
    RemoveMachine { machine, force, timeout }: &RemoveMachine,
) -> Result<bool> {
    let force = *force;
    let remove = async |machine: &str, dry_run| {
        client
            .call(client.api().remove_machine(pb::RemoveMachineRequest {
                machine: machine.into(),
                dry_run,
                force,
            }))
            .await
    };
    let pb::RemoveMachineResponse { id, mut alive, .. } = remove(machine, true).await?;
    let moving = Moving { wait: Wait::at_most(*timeout), ..Moving::default() };
    let drain = Drain { machines: vec![id.clone()], force: false, moving };
    if alive && !force && !moves::drain(connection, &drain).await? {
        // A host that has just died counts as alive until its lease ends, and that fails the drain.
        alive = remove(&id, true).await?.alive;
        if alive {
            complain!(
                "Machine {id} stays, cordoned, as its drain is not done. See `fleetctl drain --help`."
            );
            return Ok(false);
        }
        complain!("Machine {id} is no longer alive, so it needs no drain.");
    }
    match remove(&id, false).await? {
        pb::RemoveMachineResponse { enrolled: true, control, .. } => {
            say!("Machine {id} is removed, and its access to etcd revoked");
            if !alive || force {
                complain!(
                    "Nothing can stop its units now but `systemctl stop fleet` there, or its power."
                );
            }
            if control {
                complain!(
                    "It still has the authority's key. Stop fleet there, and delete /var/lib/fleet and /var/lib/fleet-etcd."
                );
            }
        }
        pb::RemoveMachineResponse { alive: false, .. } => say!(
            "Machine {id} is removed. It did not join with a token, so revoke its access to etcd yourself"
        ),
        _ => {
            complain!(
                "Machine {id} did not join with a token, so it cannot be kept out. Run `systemctl disable --now fleet.socket fleet` there, and then this again."
            );
            return Ok(false);
        }
    }
    Ok(true)
}
