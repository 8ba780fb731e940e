//! From the global flags to a client: of fleetd or of etcd, direct or through SSH.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_client::{Client, Config, Endpoint, Pem, Server, Tls, Tunnel};
use fleet_pki::CONTROL_NAME;

use crate::args::{Connection, DEFAULT_ENDPOINT, Driver, non_empty};
use crate::credential::CredentialFile;
use crate::etcd::{self, EtcdAccess};
use crate::openssh::OpenSsh;
use crate::output::complain;

/// A user needs time to answer ssh's question about a host key, or to type a passphrase.
const SSH_PROMPT_TIME: Duration = Duration::from_secs(60);
/// On a busy host a slow template takes a while to reach its limit, and its error is worth the wait.
const RENDER_TIMEOUT: Duration = Duration::from_secs(120);
/// The least time for a call that carries the whole cluster.
const BULK_TIMEOUT: Duration = Duration::from_secs(300);
/// The most time for one etcd member, so that a dead one leaves time for the others.
const ETCD_MEMBER_TIMEOUT: Duration = Duration::from_secs(2);

/// A client that connects on first use, and again after a break.
pub(crate) fn client(flags: &Connection) -> Result<Client> {
    Ok(Client::new(&config(flags)?)?)
}

/// A client for calls that carry the whole cluster, and so may take minutes.
pub(crate) fn bulk_client(flags: &Connection) -> Result<Client> {
    Ok(client(flags)?.with_min_request_timeout(BULK_TIMEOUT))
}

/// Reads the files that `--ca-file`, `--cert-file` and `--key-file` name.
pub(crate) fn tls(flags: &Connection) -> Result<Tls> {
    let certificate = read_pem(&flags.cert_file)?;
    let key = read_pem(&flags.key_file)?;
    ensure!(certificate.is_some() == key.is_some(), "--cert-file and --key-file go together");
    Ok(Tls {
        authority: read_pem(&flags.ca_file)?,
        certificate_and_key: certificate.zip(key),
        server_name: None,
    })
}

fn read_pem(flag: &Option<String>) -> Result<Option<Pem>> {
    let Some(path) = non_empty(flag) else { return Ok(None) };
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(Some(Pem::Text(bytes)))
}

fn config(flags: &Connection) -> Result<Config> {
    let tunnel = tunnel(flags)?;
    let mut config = Config {
        endpoints: flags.endpoint.split(',').map(|url| url.trim().to_owned()).collect(),
        tls: tls(flags)?,
        token: None,
        tunnel,
        dialer: None,
        request_timeout: flags.request_timeout(),
        render_timeout: RENDER_TIMEOUT,
        on_request: flags.debug.then_some(print_request),
    };
    if config.tunnel.is_some() {
        config.request_timeout += flags.ssh_timeout;
        if std::io::stdin().is_terminal() {
            config.request_timeout += SSH_PROMPT_TIME;
        }
    }
    if let Some(path) = non_empty(&flags.credential) {
        use_credential(&mut config, flags, CredentialFile::read(path)?)?;
    }
    if flags.driver == Driver::Etcd {
        use_etcd_driver(&mut config, flags)?;
    }
    // A timeout that the user gave holds for every call.
    if flags.request_timeout.is_some() || config.request_timeout > RENDER_TIMEOUT {
        config.render_timeout = config.request_timeout;
    }
    Ok(config)
}

fn tunnel(flags: &Connection) -> Result<Option<Arc<dyn Tunnel>>> {
    if non_empty(&flags.tunnel).is_none() {
        return Ok(None);
    }
    Ok(Some(Arc::new(OpenSsh::new(flags)?)))
}

/// Takes the credential's token, and its endpoints and authority unless flags give those.
fn use_credential(config: &mut Config, flags: &Connection, file: CredentialFile) -> Result<()> {
    if flags.endpoint == DEFAULT_ENDPOINT {
        config.endpoints = file.endpoints;
    }
    let is_https = |url: &String| Endpoint::parse(url) == Some(Endpoint::Https);
    let is_encrypted = !config.endpoints.is_empty() && config.endpoints.iter().all(is_https);
    ensure!(
        is_encrypted && flags.driver == Driver::Api,
        "a credential is sent only to fleetd, and in TLS; give --endpoint https://host:port"
    );
    if config.tls.authority.is_none()
        && let Some(authority) = file.authority
    {
        config.tls.authority = Some(Pem::Text(authority.into()));
        // The same authority signs workers' certificates, and no worker may be sent the token.
        config.tls.server_name = Some(CONTROL_NAME.into());
    }
    config.token = Some(file.token);
    Ok(())
}

/// Has the client talk to an API inside this process, which takes the endpoints for etcd's.
fn use_etcd_driver(config: &mut Config, flags: &Connection) -> Result<()> {
    let members = match config.endpoints.first() {
        Some(first) if first == DEFAULT_ENDPOINT => etcd::default_members(),
        _ => config.endpoints.clone(),
    };
    let mut member_timeout = flags.request_timeout().min(ETCD_MEMBER_TIMEOUT);
    if config.tunnel.is_some() {
        member_timeout += flags.ssh_timeout;
    }
    let api = etcd::serve_api(EtcdAccess {
        members,
        key_prefix: flags.etcd_key_prefix.clone(),
        member_timeout,
        tls: config.tls.clone(),
        tunnel: config.tunnel.clone(),
    })?;
    config.dialer = Some(api.dialer);
    // This leaves time to try every member, and to say why each failed.
    config.request_timeout += api.longest_request;
    Ok(())
}

fn print_request(server: &Server, answer_type: &str) {
    complain!("debug: asking {server} for {answer_type}");
}
