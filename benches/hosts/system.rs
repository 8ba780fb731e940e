//! Each way of starting units, on a lab of its own.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fleet_lab::{Blueprint, Host, Lab, eventually, finish};

const HOSTS: usize = 3;
/// The file grows by a byte for each workload that has started.
pub const STARTS: &str = "starts";
const WORKLOAD: &str = "echo >>/shared/starts; exec sleep infinity";
pub const PEER: &str = "/shared/peer";
const PEER_UNIT: &str = "peer.service";

pub enum System {
    /// Writing the file and running `systemctl start`.
    Baseline,
    /// One control host and two workers, from `init` and `join`.
    Fleetd,
    /// This and the next have the folder of their binaries.
    Fleet(PathBuf),
    Nomad(PathBuf),
}

impl System {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Fleetd => "fleetd",
            Self::Fleet(_) => "fleet",
            Self::Nomad(_) => "Nomad",
        }
    }

    /// The service that its daemon runs as on each host.
    pub fn daemon(&self) -> Option<&'static str> {
        match self {
            Self::Baseline => None,
            Self::Fleetd => Some("fleet.service"),
            Self::Fleet(_) | Self::Nomad(_) => Some(PEER_UNIT),
        }
    }

    pub fn boot(&self) -> Result<Lab> {
        let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
        let mut blueprint = Blueprint::new(binaries, [""; HOSTS]);
        if matches!(self, Self::Fleet(_)) {
            blueprint.etcd_flags.push("--enable-v2".into());
        }
        let lab = match self {
            Self::Fleetd => Lab::join(&blueprint, 1)?,
            _ => Lab::boot(&blueprint)?,
        };
        lab.share(STARTS, "")?;
        lab.share("load@.service", unit_text())?;
        if !matches!(self, Self::Fleetd) {
            for host in &lab.hosts {
                host.run("systemctl stop fleet.socket fleet")?;
            }
        }
        match self {
            Self::Baseline => lab.etcd[0].power_off()?,
            Self::Fleetd => {}
            Self::Fleet(folder) => {
                let socket = "--socket-property ListenStream=/run/fleet.sock";
                launch(&lab, folder, &["fleetd", "fleetctl"], |_| {
                    Ok(format!("{socket} {PEER}/fleetd"))
                })?;
                await_members(&lab, "fleetctl list-machines --no-legend", "10.")?;
            }
            Self::Nomad(folder) => {
                launch(&lab, folder, &["nomad"], |host| {
                    host.write("/etc/nomad.hcl", &nomad_settings(host, &lab.hosts[0]))?;
                    Ok(format!("--property Delegate=yes {PEER}/nomad agent -config /etc/nomad.hcl"))
                })?;
                await_members(&lab, "nomad node status", " ready")?;
            }
        }
        Ok(lab)
    }

    /// The client commands that start these instances, to be run side by side.
    pub fn start(&self, lab: &Lab, numbers: Range<usize>) -> Result<Vec<Command>> {
        let names = instance_names(numbers.clone());
        let script = match self {
            Self::Baseline => return systemctl_commands(lab, numbers),
            Self::Fleetd => format!("fleetctl start {names}"),
            Self::Fleet(_) => format!("{PEER}/fleetctl start --no-block {names}"),
            Self::Nomad(_) => {
                lab.share("job.hcl", nomad_job("service", &numbers, WORKLOAD))?;
                format!("env NOMAD_CLI_SHOW_HINTS=0 {PEER}/nomad job run -detach job.hcl")
            }
        };
        Ok(vec![lab.hosts[0].command(&format!("cd /shared && exec {script}"))?])
    }
}

fn instance_names(numbers: impl Iterator<Item = usize>) -> String {
    let names: Vec<_> = numbers.map(|n| format!("load@{n}.service")).collect();
    names.join(" ")
}

/// A command for each host, which writes its share of the units and starts them.
fn systemctl_commands(lab: &Lab, numbers: Range<usize>) -> Result<Vec<Command>> {
    let script = "mkdir -p /run/systemd/system; text=$(cat /shared/load@.service); \
                  for name; do echo \"$text\" >/run/systemd/system/$name; done; \
                  exec systemctl start $@";
    let mut commands = Vec::new();
    for (index, host) in lab.hosts.iter().enumerate() {
        let names = instance_names(numbers.clone().filter(|n| n % HOSTS == index));
        if !names.is_empty() {
            commands.push(host.command(&format!("set {names}; {script}"))?);
        }
    }
    Ok(commands)
}

fn unit_text() -> String {
    format!("[Service]\nExecStart=/bin/sh -c '{WORKLOAD}'\n")
}

/// Runs a peer's daemon on each host, with the arguments for `systemd-run` that `command` gives.
fn launch(
    lab: &Lab,
    folder: &Path,
    programs: &[&str],
    command: impl Fn(&Host) -> Result<String>,
) -> Result<()> {
    let copies = lab.shared().join("peer");
    std::fs::create_dir_all(&copies)?;
    finish(
        Command::new("cp").args(programs.iter().map(|program| folder.join(program))).arg(copies),
    )?
    .ok()?;
    for host in &lab.hosts {
        let arguments = command(host)?;
        host.run(&format!("systemd-run --unit {PEER_UNIT} {arguments}"))?;
        host.run(&format!("systemctl start {PEER_UNIT}"))?;
    }
    Ok(())
}

fn await_members(lab: &Lab, listing: &str, sign: &str) -> Result<()> {
    eventually(|| {
        let listed = lab.hosts[0].run(&format!("{PEER}/{listing}"))?;
        ensure!(
            listed.lines().filter(|line| line.contains(sign)).count() == HOSTS,
            "not all have joined:\n{listed}"
        );
        Ok(())
    })
    .with_context(|| lab.hosts[0].run("journalctl --unit 'peer*' --lines 30").unwrap_or_default())
}

/// Its defaults would probe cloud metadata addresses, Consul and an update server.
fn nomad_settings(host: &Host, server: &Host) -> String {
    let ip = &host.ip;
    let server_ip = &server.ip;
    let is_server = ip == server_ip;
    format!(
        r#"data_dir = "/var/nomad"
disable_update_check = true
advertise {{
  http = "{ip}"
  rpc = "{ip}"
  serf = "{ip}"
}}
consul {{
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}}
server {{
  enabled = {is_server}
  bootstrap_expect = 1
}}
client {{
  enabled = true
  servers = ["{server_ip}"]
  network_interface = "eth0"
  cpu_total_compute = 10000
  options = {{ "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault" }}
}}
plugin "raw_exec" {{
  config {{ enabled = true }}
}}
"#
    )
}

pub fn nomad_job(job_type: &str, numbers: &Range<usize>, script: &str) -> String {
    let first = numbers.start;
    let count = numbers.len();
    format!(
        r#"job "load{first}" {{
  type = "{job_type}"
  group "load" {{
    count = {count}
    task "load" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args = ["-c", "{script}"]
      }}
      resources {{
        cpu = 10
        memory = 10
      }}
      logs {{ disabled = true }}
    }}
    ephemeral_disk {{ size = 101 }}
  }}
}}
"#
    )
}
