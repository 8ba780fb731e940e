//! `join-token` and `credential`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Client;
use fleet_proto::v1::list_credentials_response::Credential;
use fleet_proto::{ROLES, decode_grants, meaning, v1 as pb};
use serde_json::{Value, json};

use super::machines::parse_pairs;
use crate::args::access::{CredentialCommand, Grant, Issue, JoinToken, Role};
use crate::args::{Connection, Listing};
use crate::connect;
use crate::credential::CredentialFile;
use crate::exit::Exit;
use crate::files;
use crate::output::table::{Field, Table, field};
use crate::output::{complain, describe, format, say};

const FIELDS: &[Field<Credential>] = &[
    field("name", |credential, _| credential.name.clone()),
    field("role", |credential, _| role_name(credential)),
    field("created", |credential, _| format::time(credential.created)),
    field("expires", |credential, _| credential.expires.map(format::time).unwrap_or_default()),
    field("disabled", |credential, _| credential.disabled.to_string()),
    field("grants", |credential, _| grant_names(credential).join(",")),
    field("stacks", |credential, _| team_of(credential).stacks.join(",")),
    field("machines", |credential, _| team_of(credential).machines),
];

/// Prints a token for `fleetd join`.
pub(super) async fn join_token(client: &Client, args: &JoinToken) -> Result<Exit> {
    let role = if args.control { pb::Role::JoinControl } else { pb::Role::JoinWorker };
    // fleetd makes up a name for a join token.
    let mut request = issue_request("", role, Some(args.expires));
    for (key, value) in parse_pairs(&args.metadata)? {
        request.metadata.insert(key.into(), value.into());
    }
    let issued = client.issue_credential(request.clone()).await?;
    if issued.metadata != request.metadata {
        client.revoke_credential(&issued.name).await?;
        bail!("this fleetd is too old to put metadata in a token; upgrade it");
    }
    say!("{}", issued.token);
    Ok(Exit::SUCCESS)
}

/// Runs a subcommand of `credential`.
pub(super) async fn credential(
    connection: &Connection,
    command: &CredentialCommand,
) -> Result<Exit> {
    let client = || connect::client(connection);
    match command {
        CredentialCommand::Refresh { file } => refresh(connection, file).await,
        CredentialCommand::Issue(args) => issue(&client()?, args).await,
        CredentialCommand::List(args) => list(&client()?, args).await,
        CredentialCommand::Revoke { name } => revoke(&client()?, name).await,
        CredentialCommand::Confirm { names } => confirm(&client()?, names).await,
    }
}

async fn issue(client: &Client, args: &Issue) -> Result<Exit> {
    // The file may be the only copy of another credential.
    ensure!(
        !files::has_contents(&args.file),
        "{} exists; delete it, or choose another name",
        args.file.display()
    );
    let role = match args.role {
        Role::Admin => pb::Role::Admin,
        Role::ReadOnly => pb::Role::ReadOnly,
        Role::Deployer => pb::Role::Deployer,
    };
    let mut request = issue_request(&args.name, role, args.expires);
    for grant in &args.grants {
        request.push_grants(match grant {
            Grant::Text => pb::Grant::Text,
            Grant::Logs => pb::Grant::Logs,
        });
    }
    if !args.stacks.is_empty() {
        request.team =
            Some(pb::Team { stacks: args.stacks.clone(), machines: args.machines.join(",") });
    }
    let issued = client.issue_credential(request).await?;
    let file = CredentialFile {
        token: issued.token,
        endpoints: issued.endpoints,
        authority: format::non_empty(&issued.authority).map(String::from),
    };
    if let Err(error) = file.write(&args.file) {
        // Nobody has the token, and the name should be free for another try.
        let name = issued.name;
        let revoked = client.revoke_credential(&name).await;
        revoked
            .with_context(|| format!("{}, and {name} could not be revoked", describe(&error)))?;
        return Err(error);
    }
    Ok(Exit::SUCCESS)
}

/// Asks with the file itself, so that the answer comes from the cluster that the file is for.
async fn refresh(connection: &Connection, path: &str) -> Result<Exit> {
    let file = CredentialFile::read(path)?;
    let mut with_file = connection.clone();
    with_file.credential = Some(path.into());
    let client = connect::client(&with_file)?;
    // The authority is told to anyone, so this shows whether the token still works.
    client.rotation().await?;
    let present = client.authority().await?;
    if file.authority.as_ref() == Some(&present.authority) && file.endpoints == present.endpoints {
        say!("{path} is up to date");
        return Ok(Exit::SUCCESS);
    }
    let refreshed =
        CredentialFile { authority: Some(present.authority), endpoints: present.endpoints, ..file };
    refreshed.write(Path::new(path))?;
    say!("Refreshed {path}");
    Ok(Exit::SUCCESS)
}

fn issue_request(
    name: &str,
    role: pb::Role,
    lifetime: Option<Duration>,
) -> pb::IssueCredentialRequest {
    pb::IssueCredentialRequest {
        name: name.to_owned(),
        role: role.into(),
        lifetime_seconds: lifetime.map(|lifetime| lifetime.as_secs().max(1)),
        ..Default::default()
    }
}

async fn list(client: &Client, args: &Listing) -> Result<Exit> {
    let table = Table::new(FIELDS, "name,role,created,expires", args)?;
    let listing = client.list_credentials().await?;
    for Credential { name, disabled, .. } in &listing.credentials {
        if *disabled {
            complain!("WARNING: {name} is disabled until `fleetctl credential confirm {name}`");
        }
    }
    Ok(table.print(&listing.credentials, to_json, &listing.unreadable))
}

async fn revoke(client: &Client, name: &str) -> Result<Exit> {
    client.revoke_credential(name).await?;
    say!("Revoked {name}");
    Ok(Exit::SUCCESS)
}

async fn confirm(client: &Client, names: &[String]) -> Result<Exit> {
    for name in names {
        client.confirm_credential(name).await?;
        say!("Confirmed {name}");
    }
    Ok(Exit::SUCCESS)
}

/// A newer fleetd may know roles that we do not, which is no reason to list nothing.
fn role_name(credential: &Credential) -> String {
    meaning(&ROLES, credential.role).map_or("unknown".into(), |role| role.to_string())
}

fn grant_names(credential: &Credential) -> Vec<String> {
    let name = |grant: &i32| match decode_grants(&[*grant]) {
        Ok(known) => known.iter().map(ToString::to_string).collect(),
        Err(_) => "unknown".to_owned(),
    };
    credential.grants.iter().map(name).collect()
}

fn team_of(credential: &Credential) -> pb::Team {
    credential.team.clone().unwrap_or_default()
}

fn to_json(credential: &Credential) -> Value {
    json!({
        "name": credential.name,
        "role": role_name(credential),
        "created": format::time(credential.created),
        "expires": credential.expires.map(format::time),
        "disabled": credential.disabled,
        "grants": grant_names(credential),
        "stacks": team_of(credential).stacks,
        "machines": credential.team.as_ref().map(|team| &team.machines),
    })
}
