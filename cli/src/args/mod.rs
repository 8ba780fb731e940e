//! The command line: the list of commands here, and each family's arguments in a file of its own.
//!
//! clap turns the doc comments of commands and flags into `--help`, so those are written for users.
//! The crate's own documentation gives the steps for adding a command.

pub(crate) mod access;
pub(crate) mod artifacts;
pub(crate) mod backup;
pub(crate) mod capacity;
mod common;
mod connection;
pub(crate) mod events;
pub(crate) mod exec;
pub(crate) mod filter;
pub(crate) mod import;
pub(crate) mod jobs;
pub(crate) mod lint;
pub(crate) mod logs;
pub(crate) mod machines;
pub(crate) mod manual;
pub(crate) mod moves;
pub(crate) mod operations;
pub(crate) mod rollouts;
pub(crate) mod rotation;
pub(crate) mod secrets;
pub(crate) mod services;
mod since;
pub(crate) mod ssh;
pub(crate) mod stacks;
pub(crate) mod ui;
pub(crate) mod units;

use clap::{ArgAction, Parser, Subcommand};
pub(crate) use common::{Format, Listing, Mode, Simulation, Wait};
pub(crate) use connection::{Connection, DEFAULT_ENDPOINT, Driver, non_empty};

/// The version of fleetctl, which is that of the whole workspace.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const EXIT_CODES: &str = "Exit codes:
  0  Done
  1  Refused, failed or timed out
  2  The command line is wrong
  ssh, exec, status and journal give the remote command's code, or 255 if SSH fails
  run gives the job's code, 255 if the run is lost, or 130 if it is interrupted";

/// The "Examples:" section of a command's help, with `fleetctl` put before each line.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:" $(, "\n  fleetctl ", $line)+) };
}

/// A whole command line.
#[derive(Parser)]
#[command(name = "fleetctl", version = format!("version {VERSION}"), disable_version_flag = true)]
#[command(about = format!("fleetctl {VERSION} runs systemd units across a cluster"))]
#[command(args_override_self = true)]
#[command(after_help = format!(
    "{}\n\n{EXIT_CODES}",
    examples!("start web@1 web@2", "list-units", "explain web@1"),
))]
pub(crate) struct Cli {
    /// Print the version
    #[arg(long, short = 'v', action = ArgAction::Version)]
    version: (),
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Option<Command>,
}

/// Every command, in the order in which `--help` lists them.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store unit files in the cluster
    #[command(after_help = examples!("submit web@.service", "submit --replace units/*.service"))]
    Submit(units::Submit),
    /// Place units on machines without starting them
    #[command(after_help = examples!("load backup.service"))]
    Load(units::Activate),
    /// Place and start units, and wait until they run
    #[command(after_help = examples!(
        "start web@1 web@2",
        "start --replace --timeout 5m db.service",
        "start --dry-run web@3",
    ))]
    Start(units::Activate),
    /// Stop units and leave them on their machines
    #[command(after_help = examples!("stop web@1"))]
    Stop(units::UnitNames),
    /// Stop and start units, one after another
    #[command(after_help = examples!(
        "restart web@1 web@2",
        "restart --rolling --max-in-flight 2 web@",
    ))]
    Restart(units::Restart),
    /// Stop units and take them off their machines
    #[command(after_help = examples!("unload web@1"))]
    Unload(units::UnitNames),
    /// Stop units and delete them from the cluster
    #[command(after_help = examples!("destroy web@1 web@.service"))]
    Destroy(units::UnitNames),
    /// Print a unit file as it was submitted
    #[command(after_help = examples!("cat web@1"))]
    Cat(units::OneUnit),
    /// Say where a unit runs and why, or what rules out each machine
    #[command(after_help = examples!("explain web@1"))]
    Explain(units::OneUnit),
    /// List the machines that are alive
    #[command(after_help = examples!(
        "list-machines --full --fields=machine,ip,metadata,hostname",
        "list-machines --fields=machine,state,resources,reserved",
    ))]
    ListMachines(Listing),
    /// List what systemd says of each unit on each machine
    #[command(after_help = examples!(
        "list-units --fields=unit,machine,load,active,sub,hash,ready,detail",
        "list-units --failed --stack shop",
        "list-units 'api*' --machine host3",
    ))]
    ListUnits(filter::ListUnits),
    /// List the stored units and where they are placed
    #[command(after_help = examples!(
        "list-unit-files --fields=unit,hash,dstate,state,target,desc,global,stack,ignored",
    ))]
    ListUnitFiles(Listing),
    /// Run `systemctl status` for units, on their machines
    #[command(after_help = examples!("status web@1 web@2"))]
    Status(logs::Status),
    /// Print units' logs, merged by time from every machine that has or has had them
    #[command(after_help = examples!(
        "journal --lines 50 --follow web@1",
        "journal api@ --since 10m --grep 'timeout|refused'",
        "journal --stack shop -f",
    ))]
    Journal(logs::Journal),
    /// Show the CPU and memory that units and machines use, beside what is reserved
    #[command(after_help = examples!("top", "top --stack shop --sort memory", "top --json"))]
    Top(filter::Top),
    /// Run a command in a running unit, as its user and with its files. It is recorded
    #[command(after_help = examples!("exec api@1 -- sh", "exec db -- psql shop <fix.sql"))]
    Exec(exec::Exec),
    /// Open a shell, or run a command, on a machine
    #[command(after_help = examples!(
        "ssh web@1",
        "ssh 2c250b5a -- ls -l /srv",
        "ssh web@1 'ps ax | head'",
    ))]
    Ssh(ssh::Ssh),
    /// Read and override machines' metadata
    #[command(subcommand, after_help = examples!(
        "metadata set 2c250b5a disk=ssd",
        "metadata get 2c250b5a",
    ))]
    Metadata(machines::MetadataCommand),
    /// Close machines to new units. What is there stays
    #[command(after_help = examples!("cordon 2c250b5a"))]
    Cordon(machines::Cordon),
    /// Open machines again. Their globals return; nothing else moves
    #[command(after_help = examples!("uncordon 2c250b5a"))]
    Uncordon(machines::Cordon),
    /// Cordon machines and move their units off them. Stateful units are stopped in place
    #[command(after_help = examples!(
        "drain $(hostname) && reboot",
        "drain --dry-run 2c250b5a 7f01c3de",
    ))]
    Drain(moves::Drain),
    /// Move units, with their MachineOf groups, to other machines
    #[command(after_help = examples!(
        "move web@1",
        "move db --to 2c250b5a",
        "move web@1 --to az=b --exclude 7f01c3de",
    ))]
    Move(moves::Move),
    /// Move units to even out the cluster
    #[command(after_help = examples!(
        "rebalance --dry-run",
        "rebalance --max-moves 10 --max-in-flight 1",
    ))]
    Rebalance(moves::Rebalance),
    /// List drains, moves and rebalances: those under way, and the last 20
    #[command(after_help = examples!("list-operations --fields=id,state,progress,created,request"))]
    ListOperations(Listing),
    /// Show an operation's steps
    #[command(after_help = examples!("operation 7", "operation 7 --follow"))]
    Operation(operations::Show),
    /// Call off an operation. What has moved stays moved
    #[command(after_help = examples!("cancel 7"))]
    Cancel(operations::Cancel),
    /// Say how many more copies of a unit fit, and what runs out first
    #[command(after_help = examples!("capacity web@.service"))]
    Capacity(capacity::Capacity),
    /// Say whether every unit would find a place after any one loss
    #[command(after_help = examples!("check", "check --by az"))]
    Check(capacity::Check),
    /// Print or set the loss that new units must leave room for
    #[command(after_help = examples!(
        "headroom",
        "headroom machine",
        "headroom az",
        "headroom off",
    ))]
    Headroom(capacity::Headroom),
    /// Print the cluster as JSON, for --snapshot
    #[command(after_help = examples!(
        "snapshot >now.json",
        "drain 2c250b5a --snapshot now.json --save next.json",
    ))]
    Snapshot(Simulation),
    /// Roll out a stack file, a folder of them, or a changed unit file or template
    #[command(after_help = examples!(
        "apply stack.toml",
        "apply stack.toml --set version=2.2",
        "apply stacks/ --message 'Raise the limits'",
        "apply web@.service --max-in-flight 25% --zone-key az",
    ))]
    Apply(stacks::Apply),
    /// Show what apply would create, change, remove and leave alone
    #[command(after_help = examples!("diff stack.toml --set version=2.2", "diff web@.service", "diff stacks/ --exit-code"))]
    Diff(stacks::Diff),
    /// Set the number of a template's instances
    #[command(after_help = examples!("scale web@.service 5"))]
    Scale(stacks::Scale),
    /// Have rollouts pass units by
    #[command(after_help = examples!("ignore db@2"))]
    Ignore(rollouts::Ignore),
    /// Let the next rollout update units again
    #[command(after_help = examples!("unignore db@2"))]
    Unignore(rollouts::Ignore),
    /// See and steer rollouts
    #[command(subcommand, after_help = examples!(
        "rollout status",
        "rollout status db --follow",
        "rollout undo web@.service",
    ))]
    Rollout(rollouts::RolloutCommand),
    /// List and delete stacks
    #[command(subcommand, after_help = examples!("stack list", "stack delete platform --cascade"))]
    Stack(stacks::StackCommand),
    /// Run a job, a unit file or a command to its end, and exit with its code
    #[command(after_help = examples!(
        "run backup",
        "run ./report.service",
        "run --option Uses=db -- pg_isready -h db.fleet.internal",
        "run --all --metadata role=web -- df -h /",
        "run --cancel backup",
    ))]
    Run(jobs::Run),
    /// List the runs of jobs, or show one with its output
    #[command(after_help = examples!(
        "runs",
        "runs backup last",
        "runs --fields=job,run,slot,attempt,machine,state,exit,started,ended,time,detail",
    ))]
    Runs(jobs::Runs),
    /// List the jobs, each with its last run and its next
    #[command(after_help = examples!("jobs"))]
    Jobs(Listing),
    /// List the instances of services, with their addresses and ports
    #[command(after_help = examples!("services", "services api --watch"))]
    Services(services::Services),
    /// Set, list and delete the secrets that units name with Secret=
    #[command(subcommand, after_help = examples!(
        "secret set db-password",
        "secret set db-password --generate",
        "secret set tls-key key.pem",
        "secret key export /safe/place/secret.key",
    ))]
    Secret(secrets::SecretCommand),
    /// Work with the downloads that units name with Artifact=
    #[command(subcommand, after_help = examples!("artifact pin https://example.com/api-2.1.tar.gz"))]
    Artifact(artifacts::ArtifactCommand),
    /// Say who changed what, and why units were placed, moved or failed
    #[command(after_help = examples!(
        "events",
        "events web@ --follow",
        "events --machine 2c250b5a --lines 500",
        "events --user ci",
    ))]
    Events(events::Events),
    /// Check etcd, the leader, D-Bus, certificates and units, and say what to do
    #[command(after_help = examples!("doctor"))]
    Doctor(Format),
    /// Serve the web console on loopback, until interrupted
    #[command(after_help = examples!("ui", "--credential ann.json ui --port 8000", "ui --link"))]
    Ui(ui::Ui),
    /// Print a token for `fleetd join`
    #[command(after_help = examples!("join-token", "join-token --control --expires 10m"))]
    JoinToken(access::JoinToken),
    /// Drain a machine, and take away its access and its etcd member
    #[command(after_help = examples!("remove-machine host4"))]
    RemoveMachine(machines::RemoveMachine),
    /// Issue, list and revoke credentials for the API on TCP
    #[command(subcommand, after_help = examples!(
        "credential issue ann ann.json --role admin",
        "credential issue ci ci.json --role deployer --stack shop --machines team=shop",
        "--credential ann.json list-units",
    ))]
    Credential(access::CredentialCommand),
    /// Replace the cluster's keys. No unit is restarted
    #[command(subcommand, after_help = examples!("rotate ca", "rotate status", "rotate secret-key"))]
    Rotate(rotation::RotateCommand),
    /// Save all units, placements, stacks and settings to a file
    #[command(after_help = examples!(
        "backup /var/backups/fleet.jsonl",
        "backup - | gzip >fleet.jsonl.gz",
    ))]
    Backup(backup::Backup),
    /// Put a backup into a cluster whose etcd is empty or rewound
    #[command(after_help = examples!("restore --dry-run fleet.jsonl", "restore fleet.jsonl"))]
    Restore(backup::Restore),
    /// Have machines follow an etcd that has gone back in time. Units may be stopped
    #[command(after_help = examples!("accept-rewind"))]
    AcceptRewind,
    /// Compact and defragment etcd, and have it take writes again if it was full
    #[command(after_help = examples!("reclaim-space"))]
    ReclaimSpace,
    /// Check unit files and stack files, with no cluster
    #[command(after_help = examples!("lint units/*"))]
    Lint(lint::Lint),
    /// Take over a fleet v1 cluster's units, placements and metadata
    #[command(after_help = examples!("--driver=etcd import --dry-run --from http://10.0.0.1:2379"))]
    Import(import::Import),
    /// Join standard input and output to a unix socket, as --tunnel needs
    FdForward(ssh::FdForward),
    /// Print a shell's completion script
    #[command(after_help = examples!("completions bash >/etc/bash_completion.d/fleetctl"))]
    Completions(manual::Completions),
    /// Write the manual pages into a folder
    #[command(after_help = examples!("man /usr/local/share/man/man1"))]
    Man(manual::Man),
    /// Print the version
    Version(Format),
}
