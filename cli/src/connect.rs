//! From the connection flags to a channel: to fleetd or to etcd, direct or through SSH.

use std::io::{self, IsTerminal};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::{Dialer, Pem, Stream, Tls};
use fleet_pki::CONTROL_NAME;
use fleet_registry::{DEFAULT_ENDPOINTS, Registry, Settings};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Channel, Uri};

use crate::args::{Connection, DEFAULT_ENDPOINT, Driver};
use crate::credential::CredentialFile;
use crate::openssh::OpenSsh;

/// Stands for the address where a dialer has no use for one.
const ANYWHERE: &str = "http://fleetd";
/// Time to answer ssh's question about a host key, or to type a passphrase.
const PROMPT_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Route {
    pub channel: Channel,
    pub bearer: Bearer,
    /// For messages: where it leads, and what to do if it leads nowhere.
    pub name: String,
    pub fix: &'static str,
    pub request_timeout: Duration,
}

/// Puts the credential, if there is one, on every request.
#[derive(Clone)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(
        &mut self,
        mut request: tonic::Request<()>,
    ) -> Result<tonic::Request<()>, tonic::Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

pub(crate) fn tls(connection: &Connection) -> Result<Tls> {
    let read = |path: &Option<String>| {
        let path = path.as_deref().filter(|path| !path.is_empty());
        path.map(|path| {
            std::fs::read(path).map(Pem::Text).with_context(|| format!("cannot read {path}"))
        })
        .transpose()
    };
    let (certificate, key) = (read(&connection.cert_file)?, read(&connection.key_file)?);
    ensure!(certificate.is_some() == key.is_some(), "--cert-file and --key-file go together");
    Ok(Tls {
        authority: read(&connection.ca_file)?,
        certificate_and_key: certificate.zip(key),
        server_name: None,
    })
}

fn host_and_port(uri: &Uri) -> String {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    format!("{}:{port}", uri.host().unwrap_or_default())
}

fn tcp_through(ssh: OpenSsh) -> Dialer {
    Arc::new(move |uri: &Uri| ssh.forward(&host_and_port(uri)))
}

/// Leads to the first control host that takes a connection.
fn first_of(endpoints: &[&str]) -> Result<Dialer> {
    const PER_HOST: Duration = Duration::from_secs(2);
    let hosts =
        endpoints.iter().map(|url| Ok(host_and_port(&url.parse()?))).collect::<Result<Vec<_>>>()?;
    let connect = |host: &String| -> io::Result<Box<dyn Stream>> {
        let address = host.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?;
        let stream = TcpStream::connect_timeout(&address, PER_HOST)?;
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true))?;
        Ok(Box::new(tokio::net::TcpStream::from_std(stream)?))
    };
    Ok(Arc::new(move |_| {
        let mut failure = io::ErrorKind::NotFound.into();
        hosts
            .iter()
            .find_map(|host| connect(host).map_err(|error| failure = error).ok())
            .ok_or(failure)
    }))
}

pub(crate) fn route(connection: &Connection) -> Result<Route> {
    let tunnel = connection.tunnel.as_deref().filter(|host| !host.is_empty());
    let ssh = tunnel.map(|_| OpenSsh::new(connection)).transpose()?;
    let mut request_timeout = connection.request_timeout();
    let credential_file = connection.credential.as_deref().filter(|path| !path.is_empty());
    let mut fix = match credential_file {
        None => {
            "start it with `systemctl start fleet.socket`, or name another with --endpoint. A new host needs `fleetd init` or `fleetd join`"
        }
        Some(_) => "check that it runs there, and that the credential has not been revoked",
    };
    if ssh.is_some() {
        let prompt = if std::io::stdin().is_terminal() { PROMPT_TIME } else { Duration::ZERO };
        request_timeout += connection.ssh_timeout + prompt;
        fix = "see what ssh says above, and check --tunnel and --ssh-username";
    }
    let mut tls = tls(connection)?;
    let mut endpoints: Vec<_> = connection.endpoint.split(',').map(str::trim).collect();
    let credential = credential_file.map(CredentialFile::read).transpose()?;
    if let Some(credential) = &credential {
        if connection.endpoint == DEFAULT_ENDPOINT {
            endpoints = credential.endpoints.iter().map(String::as_str).collect();
        }
        let is_encrypted =
            !endpoints.is_empty() && endpoints.iter().all(|url| url.starts_with("https://"));
        ensure!(
            is_encrypted && connection.driver == Driver::Api,
            "a credential is sent only to fleetd, and in TLS; give --endpoint https://host:port"
        );
        if let (Some(authority), None) = (&credential.authority, &tls.authority) {
            (tls.authority, tls.server_name) =
                (Some(Pem::Text(authority.clone().into())), Some(CONTROL_NAME.into()));
        }
    }
    let bearer = credential
        .as_ref()
        .map(|credential| format!("Bearer {}", credential.token).parse())
        .transpose();
    let bearer = Bearer(bearer.context("the credential's token is damaged")?);
    let first = endpoints.first().copied().unwrap_or_default();
    let (url, dialer) = match (connection.driver, first.split_once("://"), ssh) {
        (Driver::Etcd, _, ssh) => {
            let endpoints =
                if first == DEFAULT_ENDPOINT { &DEFAULT_ENDPOINTS } else { &endpoints[..] };
            let settings = etcd_settings(connection, endpoints, ssh)?;
            // Leaves time to try every member, and to say why each failed.
            request_timeout += settings.longest_request();
            (ANYWHERE.to_owned(), Some(fleet_api::in_process(Registry::new(settings))))
        }
        (_, Some(("unix" | "file", path)), ssh) if path.starts_with('/') => match ssh {
            None => (format!("unix://{path}"), None),
            Some(ssh) => {
                let path = path.to_owned();
                (
                    ANYWHERE.to_owned(),
                    Some(Arc::new(move |_: &Uri| ssh.forward_socket(&path)) as Dialer),
                )
            }
        },
        (_, Some(_), None) if tls.server_name.is_some() => {
            (first.to_owned(), Some(first_of(&endpoints)?))
        }
        (_, Some(("http" | "https", _)), ssh) => (first.to_owned(), ssh.map(tcp_through)),
        _ => bail!("{first:?} is not an endpoint; write unix:///path or http://host:port"),
    };
    let channel = tls.channel(&url, dialer).with_context(|| format!("cannot use {first}"))?;
    let all = if tls.server_name.is_some() { endpoints.join(", ") } else { first.to_owned() };
    let name = tunnel.map_or(all, |host| format!("{first} on {host}"));
    Ok(Route { channel, bearer, name, fix, request_timeout })
}

fn etcd_settings(
    connection: &Connection,
    endpoints: &[&str],
    ssh: Option<OpenSsh>,
) -> Result<Settings> {
    const PER_MEMBER: Duration = Duration::from_secs(2);
    for url in endpoints {
        let is_http = url.starts_with("http://") || url.starts_with("https://");
        ensure!(is_http, "{url:?} is not an etcd member; write http://host:2379");
    }
    let setup = ssh.as_ref().map_or(Duration::ZERO, |_| connection.ssh_timeout);
    Ok(Settings {
        endpoints: endpoints.iter().map(ToString::to_string).collect(),
        key_prefix: connection.etcd_key_prefix.clone(),
        request_timeout: connection.request_timeout().min(PER_MEMBER) + setup,
        tls: tls(connection)?,
        dialer: ssh.map(tcp_through),
        ..Settings::default()
    })
}
