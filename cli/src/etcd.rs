//! The two things for which fleetctl goes straight to etcd: `--driver=etcd`, and `import`.
//!
//! This is the only file of the crate that uses `fleet_api` or `fleet_registry`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_client::{Dialer, Endpoint, Tls, Tunnel, through_tunnel};
pub(crate) use fleet_registry::DEFAULT_KEY_PREFIX;
pub(crate) use fleet_registry::legacy::{Export, parse as parse_fleet_dump};
use fleet_registry::{DEFAULT_ENDPOINTS, EtcdSettings, Login, Registry, legacy};

/// How to reach an etcd that holds a cluster.
pub(crate) struct EtcdAccess {
    /// The members' URLs.
    pub members: Vec<String>,
    /// Where the cluster is in etcd.
    pub key_prefix: String,
    /// How long one member may take to answer before the next is tried.
    pub member_timeout: Duration,
    /// What `https://` members are reached with.
    pub tls: Tls,
    /// A host through which the members are reached.
    pub tunnel: Option<Arc<dyn Tunnel>>,
}

/// fleetd's API, served inside this process, so that commands need not know which driver is used.
pub(crate) struct InProcessApi {
    /// Connects to it.
    pub dialer: Dialer,
    /// How long it may take to try every member.
    pub longest_request: Duration,
}

/// The URLs at which a local etcd listens.
pub(crate) fn default_members() -> Vec<String> {
    DEFAULT_ENDPOINTS.map(String::from).into()
}

/// Serves the API on that etcd. Nothing connects until the first request.
pub(crate) fn serve_api(etcd: EtcdAccess) -> Result<InProcessApi> {
    for url in &etcd.members {
        let is_http = matches!(Endpoint::parse(url), Some(Endpoint::Http | Endpoint::Https));
        ensure!(is_http, "{url:?} is not an etcd member; write http://host:2379");
    }
    let settings = EtcdSettings {
        endpoints: etcd.members,
        key_prefix: etcd.key_prefix,
        request_timeout: etcd.member_timeout,
        tls: etcd.tls,
        dialer: etcd.tunnel.map(through_tunnel),
        ..EtcdSettings::default()
    };
    let longest_request = settings.longest_request();
    let dialer = fleet_api::in_process(Registry::new(settings));
    Ok(InProcessApi { dialer, longest_request })
}

/// Fetches all that fleet v1 stored, from etcd's v2 API. The URL may hold `user:password@`.
pub(crate) fn fetch_fleet_dump(
    url: &str,
    key_prefix: &str,
    tls: &Tls,
    timeout: Duration,
) -> Result<Vec<u8>> {
    let (server, login) = split_login(url);
    Ok(legacy::fetch(&server, key_prefix, tls, login.as_ref(), timeout)?)
}

/// Takes the login out of a URL, so that no message quotes the password.
///
/// A URL parser would not do: a password may hold `/`, `?`, `#` or a blank as it is, and a parser
/// would refuse it or take the rest of it for the path.
fn split_login(url: &str) -> (String, Option<Login>) {
    let Some((scheme, rest)) = url.split_once("://") else { return (url.to_owned(), None) };
    let Some((login, host)) = rest.rsplit_once('@') else { return (url.to_owned(), None) };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let login = Login { user: user.into(), password: password.into() };
    (format!("{scheme}://{host}"), Some(login))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_any_character() {
        let (server, login) = split_login("https://ann:a/b#c@d: e@etcd:2379");
        let login = login.unwrap();
        assert_eq!(server, "https://etcd:2379");
        assert_eq!(login.user, "ann");
        assert_eq!(login.password, "a/b#c@d: e");
        assert!(split_login("http://etcd:2379").1.is_none());
    }
}
