//! `HealthCheck=`: what the agent probes before it calls a unit ready.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthCheck {
    /// `address` is `host:port`, and `path` starts with `/`.
    Http {
        address: String,
        path: String,
    },
    Tcp {
        address: String,
    },
    Exec {
        command: String,
    },
}

impl FromStr for HealthCheck {
    type Err = &'static str;

    fn from_str(check: &str) -> Result<Self, Self::Err> {
        if let Some(command) = check.strip_prefix("exec:").map(str::trim) {
            let command = Some(command).filter(|command| !command.is_empty());
            return Ok(Self::Exec { command: command.ok_or("it names no command")?.to_owned() });
        }
        let (scheme, rest) = check.split_once("://").unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        match scheme {
            "http" if !path.chars().all(|c| c.is_ascii_graphic()) => {
                Err("its path holds a blank or a character that needs %-encoding")
            }
            "http" => Ok(Self::Http {
                address: address(authority, Some(80))?,
                path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            }),
            "tcp" if matches!(path, "" | "/") => {
                Ok(Self::Tcp { address: address(authority, None)? })
            }
            "tcp" => Err("a tcp check has no path"),
            "https" => Err("TLS is not spoken here; use exec: with curl"),
            _ => Err("it starts with none of http://, tcp:// and exec:"),
        }
    }
}

fn address(authority: &str, usual_port: Option<u16>) -> Result<String, &'static str> {
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)),
        None => (authority, usual_port),
    };
    let port = port.ok_or("it needs a port from 1 to 65535")?;
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    match host {
        "" => Ok(format!("localhost:{port}")),
        _ if is_name || in_brackets.is_some_and(|ip| ip.parse::<std::net::Ipv6Addr>().is_ok()) => {
            Ok(format!("{host}:{port}"))
        }
        _ => Err("its host is neither a name nor an address"),
    }
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { address, path } => write!(f, "http://{address}{path}"),
            Self::Tcp { address } => write!(f, "tcp://{address}"),
            Self::Exec { command } => write!(f, "exec:{command}"),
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
            ("http://:8080?full=1", "http://localhost:8080/?full=1"),
            ("http://[::1]/a/b", "http://[::1]:80/a/b"),
            ("tcp://127.0.0.1:5432/", "tcp://127.0.0.1:5432"),
            ("exec: test -e '/run/a b' ; true", "exec:test -e '/run/a b' ; true"),
        ] {
            assert_eq!(given.parse::<HealthCheck>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn a_check_that_could_never_pass_is_refused() {
        let bad =
            "exec: web:80 tcp://web tcp://web:0 tcp://web:1/a http://a@b/ http://a:x https://a";
        for check in bad.split(' ').chain(["http://a/b c"]) {
            assert!(check.parse::<HealthCheck>().is_err(), "{check}");
        }
    }
}
