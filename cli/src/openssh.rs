//! Command lines for the system's OpenSSH client.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context as Task, Poll};

use anyhow::{Context, Result, ensure};
use fleet_client::Stream;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::{Child, ChildStdout, Command};

use crate::args::Connection;
use crate::output::complain;

/// The code with which ssh says that it, and not the remote command, has failed.
pub(crate) const SSH_FAILED: u8 = 255;

#[derive(Clone)]
pub(crate) struct OpenSsh {
    options: Vec<String>,
    /// The words that name the tunnel's host, if there is one.
    tunnel: Option<Vec<String>>,
    debug: bool,
}

/// The words as one line for a remote shell.
pub(crate) fn quoted(words: &[impl AsRef<str>]) -> Result<String> {
    Ok(shlex::try_join(words.iter().map(AsRef::as_ref))?)
}

/// ssh expands `%` in these options' values.
pub(crate) fn without_tokens(text: &str) -> String {
    text.replace('%', "%%")
}

/// `--` keeps a host name from being taken for an option.
fn destination(host: &str, port: Option<&str>) -> Vec<String> {
    let port = port.into_iter().flat_map(|port| ["-p", port]);
    port.chain(["--", host]).map(String::from).collect()
}

fn tunnel_destination(address: &str) -> Result<Vec<String>> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    };
    let valid = !host.is_empty() && port.is_none_or(|port| port.parse::<u16>().is_ok());
    ensure!(valid, "{address:?} is not a tunnel; write HOST or HOST:PORT");
    Ok(destination(host.trim_matches(['[', ']']), port))
}

fn known_hosts(setting: &str) -> Result<String> {
    let path = match setting.strip_prefix("~/") {
        Some(rest) => {
            std::env::home_dir().context("HOME is not set; give --known-hosts-file")?.join(rest)
        }
        None => PathBuf::from(setting),
    };
    if let Some(folder) = path.parent() {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(format!("UserKnownHostsFile=\"{}\"", without_tokens(&path.to_string_lossy())))
}

impl OpenSsh {
    pub fn new(connection: &Connection) -> Result<Self> {
        let mut options = vec![
            format!("User={}", connection.ssh_username),
            format!("ConnectTimeout={}", connection.ssh_timeout.as_secs().max(1)),
            "ServerAliveInterval=15".into(),
        ];
        options.extend(match connection.strict_host_key_checking {
            true => {
                vec!["StrictHostKeyChecking=ask".into(), known_hosts(&connection.known_hosts_file)?]
            }
            false => ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"]
                .map(String::from)
                .into(),
        });
        let tunnel = connection.tunnel.as_deref().filter(|address| !address.is_empty());
        Ok(Self {
            options: options.into_iter().map(|option| format!("-o{option}")).collect(),
            tunnel: tunnel.map(tunnel_destination).transpose()?,
            debug: connection.debug,
        })
    }

    fn command(&self, words: Vec<String>) -> Command {
        let mut command = Command::new("ssh");
        command.args(&self.options).args(words).kill_on_drop(true);
        if self.debug {
            complain!("debug: {:?}", command.as_std());
        }
        command
    }

    /// A session on a machine, through the tunnel if there is one. With no `line`, a shell.
    pub fn session(
        &self,
        host: &str,
        port: u16,
        mut words: Vec<String>,
        line: Option<String>,
    ) -> Result<Command> {
        if let Some(tunnel) = &self.tunnel {
            let [options, tunnel] = [&self.options, tunnel].map(|words| quoted(words));
            let (options, tunnel) = (without_tokens(&options?), without_tokens(&tunnel?));
            words.push(format!("-oProxyCommand=ssh {options} -W '[%h]:%p' {tunnel}"));
        }
        words.extend(destination(host, Some(&port.to_string())).into_iter().chain(line));
        Ok(self.command(words))
    }

    /// A stream to a TCP address as the tunnel's host sees it.
    pub fn forward(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        self.pipe(vec!["-W".into(), address.into()], None)
    }

    /// A stream to a unix socket on the tunnel's host.
    pub fn forward_socket(&self, path: &str) -> io::Result<Box<dyn Stream>> {
        let line = quoted(&["fleetctl", "fd-forward", path]).map_err(io::Error::other)?;
        self.pipe(vec!["-T".into()], Some(line))
    }

    fn pipe(&self, mut words: Vec<String>, line: Option<String>) -> io::Result<Box<dyn Stream>> {
        words.extend(self.tunnel.iter().flatten().cloned().chain(line));
        let child = self.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.map_err(|e| io::Error::other(format!("cannot run ssh: {e}")))?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        let (stdout, stdin) = pipes.ok_or_else(|| io::Error::other("ssh has no pipes"))?;
        Ok(Box::new(tokio::io::join(Output { stdout, _child: child }, stdin)))
    }
}

/// ssh's output. Dropping it ends ssh.
struct Output {
    stdout: ChildStdout,
    _child: Child,
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Task,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(task, buffer)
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
