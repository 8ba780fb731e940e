//! `rotate`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use fleet_client::{Client, MAX_OUTAGE};
use fleet_model::{MachineId, Rotation};
use fleet_proto::v1::GetRotationResponse;
use fleet_proto::v1::get_rotation_response::Host;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::args::rotation::RotateCommand;
use crate::args::{Format, Wait};
use crate::exit::Exit;
use crate::output::{complain, format, json, say};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A host that is alive is named only when it has been behind for this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// How many hosts the progress names. `rotate status` names them all.
const MAX_HOSTS_NAMED: usize = 10;

/// Runs a subcommand of `rotate`.
pub(super) async fn rotate(client: Client, command: &RotateCommand) -> Result<Exit> {
    match command {
        RotateCommand::Ca(wait) => rotate_authority(&client, wait).await,
        RotateCommand::Status(format) => status(&client, *format).await,
        RotateCommand::SecretKey => super::secrets::rotate_key(&client).await,
    }
}

/// How far the cluster is with its latest rotation.
struct Status {
    rotation: Option<Rotation>,
    is_requested: bool,
    hosts: usize,
    behind: Vec<Host>,
}

impl Status {
    fn decode(response: GetRotationResponse) -> Result<Self> {
        Ok(Self {
            rotation: response.rotation.map(TryInto::try_into).transpose()?,
            is_requested: response.requested,
            hosts: response.hosts as usize,
            behind: response.behind,
        })
    }

    fn under_way(&self) -> Option<&Rotation> {
        self.rotation.as_ref().filter(|rotation| !rotation.is_finished)
    }

    fn has_ended(&self) -> bool {
        self.under_way().is_none() && !self.is_requested
    }

    fn headline(&self) -> String {
        match (self.under_way(), &self.rotation) {
            (Some(rotation), _) => format!("The rotation is at {}", rotation.position.step),
            _ if self.is_requested => "A rotation has been asked for, and has yet to begin".into(),
            (None, Some(last)) => {
                format!(
                    "The last rotation began at {}, and has ended",
                    format::time(last.position.began)
                )
            }
            (None, None) => "The authority has never been replaced".into(),
        }
    }

    /// Success means that no host has an old key or trusts an old authority.
    fn exit(&self) -> Exit {
        if self.has_ended() && self.behind.is_empty() { Exit::SUCCESS } else { Exit::FAILURE }
    }
}

async fn rotate_authority(client: &Client, wait: &Wait) -> Result<Exit> {
    if client.rotate_authority().await?.already_under_way {
        say!("A rotation is under way already");
    }
    if !wait.blocks() {
        say!("The hosts are replacing their keys; see `fleetctl rotate status`");
        return Ok(Exit::SUCCESS);
    }

    let deadline = wait.limit().map(|limit| Instant::now() + limit);
    let mut progress = Progress::default();
    loop {
        let status = fetch_through_outage(client).await?;
        if status.has_ended() {
            return Ok(report_end(&status));
        }
        progress.print(&status);
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            print_behind(&status);
            complain!("Gave up waiting. The rotation goes on; run this again to follow it.");
            return Ok(Exit::FAILURE);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// A rotation restarts etcd's members, so some calls are expected to fail.
async fn fetch_through_outage(client: &Client) -> Result<Status> {
    let began = Instant::now();
    loop {
        match client.rotation().await {
            Err(error) if error.is_transient() && began.elapsed() < MAX_OUTAGE => {
                sleep(POLL_INTERVAL).await
            }
            outcome => return Status::decode(outcome?),
        }
    }
}

/// What has been printed about the present step.
#[derive(Default)]
struct Progress {
    headline: String,
    since: Option<Instant>,
    named: BTreeSet<String>,
}

impl Progress {
    fn print(&mut self, status: &Status) {
        // A request is normally taken up at once, which is not worth a line.
        if status.under_way().is_none() && status.behind.is_empty() {
            return;
        }
        if self.headline != status.headline() {
            self.headline = status.headline();
            self.since = Some(Instant::now());
            say!("{}", self.headline);
        }
        let is_slow = self.since.is_some_and(|since| since.elapsed() >= PATIENCE);
        let notable = status.behind.iter().filter(|host| is_slow || !host.alive || host.outdated);
        for line in notable.take(MAX_HOSTS_NAMED).map(describe_host) {
            if self.named.insert(line.clone()) {
                say!("  {line}");
            }
        }
    }
}

fn report_end(status: &Status) -> Exit {
    let done = status.hosts - status.behind.len();
    say!("The authority is replaced, and {done} of {} hosts have new keys", status.hosts);
    print_behind(status);
    say!(
        "Run `fleetctl credential refresh` on each credential's file, which still trusts the old one"
    );
    say!("If you keep a copy of /var/lib/fleet for a disaster, make it anew");
    status.exit()
}

async fn status(client: &Client, format: Format) -> Result<Exit> {
    let status = Status::decode(client.rotation().await?)?;
    if format.json {
        json::print(&to_json(&status));
        return Ok(status.exit());
    }
    say!("{}", status.headline());
    if status.under_way().is_some() {
        say!(
            "{} of {} hosts have taken this step",
            status.hosts - status.behind.len(),
            status.hosts
        );
    }
    print_behind(&status);
    if status.is_requested && status.under_way().is_some() {
        say!("Another will follow it, as a control host has been removed since it began");
    }
    Ok(status.exit())
}

fn print_behind(status: &Status) {
    for host in &status.behind {
        say!("  {}", describe_host(host));
    }
}

fn describe_host(host: &Host) -> String {
    let state = match &host.obstacle {
        _ if host.outdated => "has an older fleetd; upgrade or remove it".into(),
        _ if !host.alive && host.control => {
            "is away, and as a control host is waited for; bring it back, or remove it".into()
        }
        _ if !host.alive => {
            "is away; it gets a new key when it returns, unless you remove it".into()
        }
        Some(obstacle) => format!("is behind: {obstacle}"),
        None => "is behind".into(),
    };
    format!("{:.digits$} ({}) {state}", host.id, host.hostname, digits = MachineId::SHORT_CHARS)
}

fn to_json(status: &Status) -> Value {
    let host = |host: &Host| {
        json!({
            "machine": host.id,
            "hostname": host.hostname,
            "control": host.control,
            "alive": host.alive,
            "outdated": host.outdated,
            "obstacle": host.obstacle,
        })
    };
    json!({
        "began": status.rotation.as_ref().map(|rotation| format::time(rotation.position.began)),
        "step": status.under_way().map(|rotation| rotation.position.step),
        "requested": status.is_requested,
        "hosts": status.hosts,
        "behind": status.behind.iter().map(host).collect::<Value>(),
    })
}
