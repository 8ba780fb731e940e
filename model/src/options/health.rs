//! `HealthCheck=`: what the agent probes before it calls a unit ready.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::str::FromStr;

use http::uri::Authority;

use crate::discovery::port::{PortName, Ports, substitute_ports};
use crate::text::printable;

/// What a check that runs a command starts with.
pub(super) const EXEC_PREFIX: &str = "exec:";
const DEFAULT_HOST: &str = "localhost";
const HTTP_PORT: u16 = 80;

/// One probe of a unit's health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthCheck {
    /// A GET must succeed. `address` is `host:port`, and `path` starts with `/`.
    Http { address: String, path: String },
    /// A connection to `host:port` must be accepted.
    Tcp { address: String },
    /// A shell command must exit with 0.
    Exec { command: String },
    /// It is one of the first two, once the variables of ports in it have been replaced.
    WithPorts { url: String },
    /// Podman must find the container healthy, by its `HealthCmd=`.
    Podman,
}

/// Why a text is not a health check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHealthCheck {
    #[error("it starts with none of http://, tcp:// and exec:")]
    UnknownScheme,
    #[error("TLS is not spoken here; use exec: with curl")]
    Https,
    #[error("it names no command")]
    NoCommand,
    #[error("its host is neither a name nor an address")]
    BadHost,
    #[error("it needs a port from 1 to 65535")]
    BadPort,
    #[error("its path holds a blank or a character that needs %-encoding")]
    BadPath,
    #[error("a tcp check has no path")]
    TcpWithPath,
}

impl FromStr for HealthCheck {
    type Err = InvalidHealthCheck;

    fn from_str(check: &str) -> Result<Self, InvalidHealthCheck> {
        if let Some(command) = check.strip_prefix(EXEC_PREFIX) {
            return Self::exec(command.trim());
        }
        // `http::Uri` cannot take the whole URL, because stored units may have what it refuses or
        // drops: no host, as in `http:///health`, or a `<` or a `#` in the path.
        let (scheme, rest) = check.split_once("://").ok_or(InvalidHealthCheck::UnknownScheme)?;
        let path_start = rest.find(['/', '?']).unwrap_or(rest.len());
        let (authority, path) = rest.split_at(path_start);
        match scheme {
            "http" => Self::http(authority, path),
            "tcp" => Self::tcp(authority, path),
            "https" => Err(InvalidHealthCheck::Https),
            _ => Err(InvalidHealthCheck::UnknownScheme),
        }
    }
}

impl HealthCheck {
    /// Reads a check that may name the variables of these ports. A command's shell replaces them.
    pub(super) fn parse_with_ports<'a>(
        check: &str,
        ports: impl Iterator<Item = &'a PortName>,
    ) -> Result<Self, InvalidHealthCheck> {
        let any_numbers = ports.map(|name| (name.clone(), 1)).collect();
        let sample = substitute_ports(check, &any_numbers);
        if sample == check || check.starts_with(EXEC_PREFIX) {
            return check.parse();
        }
        sample.parse::<Self>()?;
        Ok(Self::WithPorts { url: check.to_owned() })
    }

    /// The check with these numbers in place of its variables.
    pub fn with_ports(&self, ports: &Ports) -> Self {
        let Self::WithPorts { url } = self else { return self.clone() };
        substitute_ports(url, ports).parse().unwrap_or_else(|_| self.clone())
    }

    /// The check as a status names it. Anyone who may see states reads that, so it leaves out what
    /// may be a password: a command's arguments and variables, and a URL's query.
    pub fn outline(&self) -> String {
        let whole = self.to_string();
        let shown = match self {
            Self::Exec { command } => {
                format!("{EXEC_PREFIX}{}", printable::program(command).unwrap_or_default())
            }
            Self::Http { .. } | Self::Tcp { .. } | Self::WithPorts { .. } | Self::Podman => {
                whole.split('?').next().unwrap_or_default().into()
            }
        };
        if shown == whole { shown } else { format!("{shown}…") }
    }

    fn exec(command: &str) -> Result<Self, InvalidHealthCheck> {
        if command.is_empty() {
            return Err(InvalidHealthCheck::NoCommand);
        }
        Ok(Self::Exec { command: command.to_owned() })
    }

    fn http(authority: &str, path: &str) -> Result<Self, InvalidHealthCheck> {
        if !path.chars().all(|c| c.is_ascii_graphic()) {
            return Err(InvalidHealthCheck::BadPath);
        }
        let address = address(authority, Some(HTTP_PORT))?;
        let relative_path = path.strip_prefix('/').unwrap_or(path);
        Ok(Self::Http { address, path: format!("/{relative_path}") })
    }

    fn tcp(authority: &str, path: &str) -> Result<Self, InvalidHealthCheck> {
        if !matches!(path, "" | "/") {
            return Err(InvalidHealthCheck::TcpWithPath);
        }
        Ok(Self::Tcp { address: address(authority, None)? })
    }
}

/// The `host:port` that a URL's authority stands for.
fn address(authority: &str, default_port: Option<u16>) -> Result<String, InvalidHealthCheck> {
    let authority = if authority.is_empty() { DEFAULT_HOST } else { authority };
    parse_address(authority, default_port).ok_or_else(|| blame(authority, default_port))
}

fn parse_address(written: &str, default_port: Option<u16>) -> Option<String> {
    // A probe sends no credentials, so it takes no `user@`.
    if written.contains('@') {
        return None;
    }
    let authority: Authority = written.parse().ok()?;
    let host = authority.host();
    // `Authority::port` would overlook stray text between the host and the last colon.
    let port = match written.strip_prefix(host)? {
        "" => default_port?,
        after_host => after_host.strip_prefix(':')?.parse::<NonZeroU16>().ok()?.get(),
    };
    if host.is_empty() {
        return Some(format!("{DEFAULT_HOST}:{port}"));
    }
    is_name_or_address(host).then(|| format!("{host}:{port}"))
}

/// A URL allows more in a host than could ever be resolved.
fn is_name_or_address(host: &str) -> bool {
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(in_brackets) => in_brackets.parse::<Ipv6Addr>().is_ok(),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
    }
}

/// Says whether the host or the port of a refused authority is at fault, which `http` does not.
fn blame(authority: &str, default_port: Option<u16>) -> InvalidHealthCheck {
    let has_port = match authority.rsplit_once(':') {
        Some((_, port)) if !port.ends_with(']') => port.parse::<NonZeroU16>().is_ok(),
        _ => default_port.is_some(),
    };
    if has_port { InvalidHealthCheck::BadHost } else { InvalidHealthCheck::BadPort }
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { address, path } => write!(f, "http://{address}{path}"),
            Self::Tcp { address } => write!(f, "tcp://{address}"),
            Self::Exec { command } => write!(f, "{EXEC_PREFIX}{command}"),
            Self::WithPorts { url } => f.write_str(url),
            Self::Podman => f.write_str("HealthCmd"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_has_a_default() {
        for (given, whole) in [
            ("http://web", "http://web:80/"),
            ("http:///health", "http://localhost:80/health"),
            ("http://:8080?full=1", "http://localhost:8080/?full=1"),
            ("http://[::1]/a/b", "http://[::1]:80/a/b"),
            ("tcp://127.0.0.1:5432/", "tcp://127.0.0.1:5432"),
            ("exec: test -e '/run/a b' ; true", "exec:test -e '/run/a b' ; true"),
        ] {
            assert_eq!(given.parse::<HealthCheck>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn a_path_is_kept_as_it_is_written() {
        let check = "http://web:80/a<b>?c=\"d\"#e";
        assert_eq!(check.parse::<HealthCheck>().unwrap().to_string(), check);
    }

    #[test]
    fn a_check_that_could_never_pass_is_refused_with_the_cause() {
        use InvalidHealthCheck::*;
        for (check, cause) in [
            ("exec:", NoCommand),
            ("web:80", UnknownScheme),
            ("tcp://web", BadPort),
            ("tcp://web:0", BadPort),
            ("tcp://web:1/a", TcpWithPath),
            ("http://a@b/", BadHost),
            ("http://[::1]x:80/", BadHost),
            ("tcp://a:[::1]:80", BadHost),
            ("http://a:x", BadPort),
            ("http://a:${PORT}", BadPort),
            ("https://a", Https),
            ("http://a/b c", BadPath),
        ] {
            assert_eq!(check.parse::<HealthCheck>(), Err(cause), "{check}");
        }
    }
}
