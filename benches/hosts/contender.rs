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
const PEER: &str = "/shared/peer";
const PEER_UNIT: &str = "peer.service";

pub enum Contender {
    /// Writing the file and running `systemctl start`.
    Floor,
    Ours,
    /// Each with the folder of its binaries.
    Fleet(PathBuf),
    Nomad(PathBuf),
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Floor => "the floor",
            Self::Ours => "fleetd",
            Self::Fleet(_) => "fleet",
            Self::Nomad(_) => "Nomad",
        }
    }

    /// The service that its daemon runs as on each host.
    pub fn daemon(&self) -> Option<&'static str> {
        match self {
            Self::Floor => None,
            Self::Ours => Some("fleet.service"),
            Self::Fleet(_) | Self::Nomad(_) => Some(PEER_UNIT),
        }
    }

    pub fn boot(&self) -> Result<Lab> {
        let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).with_file_name("");
        let mut blueprint = Blueprint::new(binaries, [""; HOSTS]);
        if matches!(self, Self::Fleet(_)) {
            blueprint.etcd_flags.push("--enable-v2".into());
        }
        let lab = Lab::boot(&blueprint)?;
        lab.share(STARTS, "")?;
        lab.share("load@.service", unit_text())?;
        if !matches!(self, Self::Ours) {
            lab.hosts
                .iter()
                .try_for_each(|host| host.run("systemctl stop fleet.socket fleet").map(drop))?;
        }
        match self {
            Self::Floor | Self::Ours => {}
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
        let names = |numbers: &mut dyn Iterator<Item = usize>| {
            numbers.map(|n| format!("load@{n}.service")).collect::<Vec<_>>().join(" ")
        };
        let script = match self {
            Self::Floor => {
                let shares = lab.hosts.iter().enumerate().map(|(at, host)| {
                    (host, names(&mut numbers.clone().filter(|n| n % HOSTS == at)))
                });
                let write = "text=$(cat /shared/load@.service); for name; do echo \"$text\" >/run/systemd/system/$name; done";
                let commands = shares.filter(|(_, names)| !names.is_empty());
                return commands
                    .map(|(host, names)| {
                        host.command(&format!(
                            "set {names}; mkdir -p /run/systemd/system; {write}; exec systemctl start $@"
                        ))
                    })
                    .collect();
            }
            Self::Ours => format!("fleetctl start {}", names(&mut numbers.clone())),
            Self::Fleet(_) => {
                format!("{PEER}/fleetctl start --no-block {}", names(&mut numbers.clone()))
            }
            Self::Nomad(_) => {
                lab.share("job.hcl", nomad_job(&numbers))?;
                format!("env NOMAD_CLI_SHOW_HINTS=0 {PEER}/nomad job run -detach job.hcl")
            }
        };
        Ok(vec![lab.hosts[0].command(&format!("cd /shared && exec {script}"))?])
    }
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
    lab.hosts.iter().try_for_each(|host| {
        host.run(&format!(
            "systemd-run --unit {PEER_UNIT} {} && systemctl start {PEER_UNIT}",
            command(host)?
        ))
        .map(drop)
    })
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
    let (ip, server_ip, is_server) = (&host.ip, &server.ip, host.ip == server.ip);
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

fn nomad_job(numbers: &Range<usize>) -> String {
    let (first, count) = (numbers.start, numbers.len());
    format!(
        r#"job "load{first}" {{
  group "load" {{
    count = {count}
    task "load" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args = ["-c", "{WORKLOAD}"]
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
