//! Errors in words, with advice on what to do about the client's.

use std::io;

use anstyle::AnsiColor;
use fleet_client::{Error as ClientError, Route};

use super::safe_text::SafeText;
use super::stream::Stream;
use super::write::complain;

/// Prints `Error: ` and the error with its causes.
pub(crate) fn print_error(error: &anyhow::Error) {
    print_with_red_label("Error", &format!(": {}\n", describe(error)));
}

/// Prints what is wrong with a command line. clap would quote that unescaped, and a shell's glob
/// can put any file's name there.
pub(crate) fn print_usage_error(error: &clap::Error) {
    const LABEL: &str = "error";
    let text = error.render().to_string();
    match text.strip_prefix(LABEL) {
        Some(rest) => print_with_red_label(LABEL, rest),
        None => complain!("{}", text.trim_end()),
    }
}

fn print_with_red_label(label: &str, rest: &str) {
    let mut text = SafeText::default();
    text.push_coloured(label, AnsiColor::Red);
    text.push(rest);
    Stream::Stderr.write(&text);
}

/// The error and its causes on one line. Use this rather than `{error:#}`, which would give the
/// transport's inner errors and no advice.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(client_error) = cause.downcast_ref() {
            parts.push(describe_client_error(client_error));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

/// What happened to a call, and what the user can do about it.
pub(crate) fn describe_client_error(error: &ClientError) -> String {
    match error {
        ClientError::Unreachable { server, .. } => {
            let cause = error.root_cause();
            let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
            format!("{error}: {cause}; {}", advice_if_unreachable(server.route, kind))
        }
        ClientError::Timeout { .. } => format!("{error}; check `journalctl -u fleet` there"),
        ClientError::Unimplemented { .. } => {
            format!("{error}; upgrade fleetd, or if it is etcd, add --driver=etcd")
        }
        ClientError::RequestTooLarge => format!("{error}; give fewer at a time"),
        ClientError::UnreadableUnit(_) => format!("{error}; destroy the unit and submit it again"),
        _ => error.to_string(),
    }
}

fn advice_if_unreachable(route: Route, cause: Option<io::ErrorKind>) -> &'static str {
    if cause == Some(io::ErrorKind::PermissionDenied) {
        return "run fleetctl as root, or in the group fleet";
    }
    // This is the kind of error that TLS gives for a certificate that it does not trust.
    if cause == Some(io::ErrorKind::InvalidData) && matches!(route, Route::WithToken) {
        return "the credential is for another cluster, or has missed too many rotations; have a new one issued";
    }
    match route {
        Route::Direct => {
            "start it with `systemctl start fleet.socket`, or name another with --endpoint. A new host needs `fleetd init` or `fleetd join`"
        }
        Route::WithToken => {
            "check that it runs there, and that the credential has not been revoked"
        }
        Route::Tunnel => "see what ssh says above, and check --tunnel and --ssh-username",
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fleet_client::Server;
    use tonic::Status;

    use super::*;

    fn server(route: Route) -> Server {
        Server { name: "host".into(), route }
    }

    fn unreachable(route: Route, kind: io::ErrorKind) -> ClientError {
        let status = Status::from_error(Box::new(io::Error::from(kind)));
        ClientError::Unreachable { server: server(route), source: Box::new(status) }
    }

    #[test]
    fn a_clients_error_has_its_context_its_root_cause_once_and_advice() {
        let errors = [
            unreachable(Route::Direct, io::ErrorKind::NotFound),
            unreachable(Route::Direct, io::ErrorKind::PermissionDenied),
            unreachable(Route::WithToken, io::ErrorKind::ConnectionRefused),
            unreachable(Route::Tunnel, io::ErrorKind::BrokenPipe),
            ClientError::Timeout { server: server(Route::Direct), limit: Duration::from_secs(10) },
            ClientError::Unimplemented { server: server(Route::Direct) },
            ClientError::Status(Box::new(Status::not_found("there is no operation 7"))),
            ClientError::RequestTooLarge,
        ];
        let lines = errors.map(|error| describe(&anyhow::Error::from(error).context("context")));
        insta::assert_snapshot!(lines.join("\n"), @r"
        context: cannot reach fleetd at host: entity not found; start it with `systemctl start fleet.socket`, or name another with --endpoint. A new host needs `fleetd init` or `fleetd join`
        context: cannot reach fleetd at host: permission denied; run fleetctl as root, or in the group fleet
        context: cannot reach fleetd at host: connection refused; check that it runs there, and that the credential has not been revoked
        context: cannot reach fleetd at host: broken pipe; see what ssh says above, and check --tunnel and --ssh-username
        context: fleetd at host did not answer within 10.0s; check `journalctl -u fleet` there
        context: host does not serve this API; upgrade fleetd, or if it is etcd, add --driver=etcd
        context: there is no operation 7
        context: the files are over 16777216 bytes together; give fewer at a time
        ");
    }
}
