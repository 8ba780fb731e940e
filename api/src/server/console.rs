//! Adds the console to a daemon's routes.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use fleet_console::{Console, Sessions};
use fleet_pki::CONTROL_NAME;

use super::connection::dialer;
use super::routes::Routes;
use crate::access::{CONSOLE_PATH, Origin};
use crate::daemon::Daemon;
use crate::service::Service;

impl Routes {
    /// All of a daemon's routes. `page_size` is the length of a page of the HTTP API's listings.
    pub fn new(service: Service, page_size: NonZeroU16) -> Self {
        let mut routes = Self::without_console(service.clone(), page_size);
        if let Some(daemon) = service.daemon.clone().filter(|_| !service.is_on_worker()) {
            let console = Console {
                base: CONSOLE_PATH.into(),
                is_tls: true,
                is_own_host: Arc::new(move |host| is_own_host(&daemon, host)),
                sessions: Sessions::InCluster(dialer(service, Origin::Console)),
            };
            routes.console = Some(console.into_router());
        }
        routes
    }
}

fn is_own_host(daemon: &Daemon, host: &str) -> bool {
    let presence = &daemon.registration.borrow().presence;
    let is_own_address =
        |address: IpAddr| address.is_loopback() || Some(address) == presence.public_ip;
    let configured = daemon.console_hosts.iter().map(String::as_str);
    let mut names = configured.chain([&presence.hostname, CONTROL_NAME, "localhost"]);
    host.parse().is_ok_and(is_own_address) || names.any(|name| name.eq_ignore_ascii_case(host))
}
