//! Command lines for the system's OpenSSH client: sessions on machines, and `--tunnel`.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{self, Poll};

use anyhow::{Context, Result, ensure};
use fleet_client::{Stream, Tunnel};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::{Child, ChildStdout, Command};

use crate::args::{Connection, non_empty};
use crate::exit::Exit;
use crate::output::complain;

/// The code with which ssh says that it, and not the remote command, has failed.
pub(crate) const SSH_FAILED: Exit = Exit(255);

/// ssh, set up as the global flags say.
pub(crate) struct OpenSsh {
    /// The `-o` flags of every invocation.
    options: Vec<String>,
    bastion: Option<Bastion>,
    debug: bool,
}

/// The host that `--tunnel` names.
struct Bastion {
    /// As the user wrote it.
    address: String,
    /// The words that name it to ssh.
    destination: Vec<String>,
}

impl OpenSsh {
    /// This also makes the folder of the known hosts file, as ssh would not.
    pub fn new(flags: &Connection) -> Result<Self> {
        let mut options = vec![
            format!("-oUser={}", flags.ssh_username),
            format!("-oConnectTimeout={}", flags.ssh_timeout.as_secs().max(1)),
            "-oServerAliveInterval=15".into(),
        ];
        if flags.strict_host_key_checking {
            let known_hosts = prepare_known_hosts(&flags.known_hosts_file)?;
            let known_hosts = escape_tokens(&known_hosts.to_string_lossy());
            options.push("-oStrictHostKeyChecking=ask".into());
            options.push(format!("-oUserKnownHostsFile=\"{known_hosts}\""));
        } else {
            options.push("-oStrictHostKeyChecking=no".into());
            options.push("-oUserKnownHostsFile=/dev/null".into());
            options.push("-oLogLevel=ERROR".into());
        }
        let mut bastion = None;
        if let Some(address) = non_empty(&flags.tunnel) {
            let destination = tunnel_destination(address)?;
            bastion = Some(Bastion { address: address.to_owned(), destination });
        }
        Ok(Self { options, bastion, debug: flags.debug })
    }

    /// A session on a machine, through the tunnel if there is one. With no command, it is a shell.
    pub fn session(
        &self,
        host: &str,
        port: u16,
        flags: Vec<String>,
        remote_command: Option<String>,
    ) -> Result<Command> {
        let mut words = flags;
        if let Some(bastion) = &self.bastion {
            // `ProxyJump` would not pass our options on to the first hop.
            let options = escape_tokens(&shell_join(&self.options)?);
            let bastion = escape_tokens(&shell_join(&bastion.destination)?);
            words.push(format!("-oProxyCommand=ssh {options} -W '[%h]:%p' {bastion}"));
        }
        words.extend(destination(host, Some(&port.to_string())));
        words.extend(remote_command);
        Ok(self.command(words))
    }

    fn command(&self, words: Vec<String>) -> Command {
        let mut command = Command::new("ssh");
        command.args(&self.options).args(words).kill_on_drop(true);
        if self.debug {
            complain!("debug: {:?}", command.as_std());
        }
        command
    }

    /// Runs ssh to the tunnel's host, and gives its standard input and output as one stream.
    fn pipe(
        &self,
        flags: Vec<String>,
        remote_command: Option<String>,
    ) -> io::Result<Box<dyn Stream>> {
        let bastion =
            self.bastion.as_ref().ok_or_else(|| io::Error::other("there is no tunnel"))?;
        let mut words = flags;
        words.extend_from_slice(&bastion.destination);
        words.extend(remote_command);
        let spawned = self.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            spawned.map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (stdout, stdin) = pipes.ok_or_else(|| io::Error::other("ssh has no pipes"))?;
        Ok(Box::new(tokio::io::join(ChildOutput { stdout, _child: child }, stdin)))
    }
}

impl Tunnel for OpenSsh {
    fn host(&self) -> &str {
        self.bastion.as_ref().map_or("", |bastion| &bastion.address)
    }

    fn connect_tcp(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        self.pipe(vec!["-W".into(), address.into()], None)
    }

    fn connect_unix(&self, path: &str) -> io::Result<Box<dyn Stream>> {
        let command = shell_join(&["fleetctl", "fd-forward", path]).map_err(io::Error::other)?;
        self.pipe(vec!["-T".into()], Some(command))
    }
}

/// Quotes the words, and joins them into one line for a shell.
pub(crate) fn shell_join(words: &[impl AsRef<str>]) -> Result<String> {
    Ok(shlex::try_join(words.iter().map(AsRef::as_ref))?)
}

/// Keeps ssh from expanding `%` in an option's value.
pub(crate) fn escape_tokens(text: &str) -> String {
    text.replace('%', "%%")
}

fn destination(host: &str, port: Option<&str>) -> Vec<String> {
    let mut words = Vec::new();
    if let Some(port) = port {
        words.extend(["-p", port]);
    }
    // `--` keeps a host name from being taken for an option.
    words.extend(["--", host]);
    words.into_iter().map(String::from).collect()
}

/// Parses `HOST[:PORT]`. That is no URL authority, as an IPv6 address with no port may go bare.
fn tunnel_destination(address: &str) -> Result<Vec<String>> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    };
    let is_valid = !host.is_empty() && port.is_none_or(|port| port.parse::<u16>().is_ok());
    ensure!(is_valid, "{address:?} is not a tunnel; write HOST or HOST:PORT");
    Ok(destination(host.trim_matches(['[', ']']), port))
}

/// Expands `~/` in the file's name, and makes its folder.
fn prepare_known_hosts(setting: &str) -> Result<PathBuf> {
    let path = match setting.strip_prefix("~/") {
        Some(in_home) => {
            let home = std::env::home_dir().context("HOME is not set; give --known-hosts-file")?;
            home.join(in_home)
        }
        None => PathBuf::from(setting),
    };
    if let Some(folder) = path.parent() {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(path)
}

/// ssh's standard output. It owns the process, so dropping it ends ssh.
struct ChildOutput {
    stdout: ChildStdout,
    _child: Child,
}

impl AsyncRead for ChildOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut task::Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(context, buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tunnel_is_a_host_and_perhaps_a_port() {
        for (address, expected) in [
            ("gw", "-- gw"),
            ("gw:2222", "-p 2222 -- gw"),
            ("::1", "-- ::1"),
            ("[::1]:22", "-p 22 -- ::1"),
        ] {
            assert_eq!(tunnel_destination(address).unwrap().join(" "), expected);
        }
        assert!(tunnel_destination("gw:ssh").is_err());
    }
}
