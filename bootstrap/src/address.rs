//! The address at which other hosts reach this one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::{Result, ensure};
use fleet_pki::{API_PORT, Identity};

/// The setting `public_ip`, and where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublicIp {
    /// An operator has asked for it.
    Chosen(IpAddr),
    /// An earlier release's `init` or `join` wrote it, whether or not it was given `--address`.
    Recorded(IpAddr),
}

impl PublicIp {
    pub(crate) fn address(self) -> IpAddr {
        let (Self::Chosen(address) | Self::Recorded(address)) = self;
        address
    }
}

/// The address to list for this host now, if it has any.
pub fn current_address(setting: Option<PublicIp>, identity: Option<&Identity>) -> Option<IpAddr> {
    let detected = identity.and_then(address_in_cluster).or_else(default_route_address);
    choose(setting, detected, is_own)
}

/// A recorded address counts until the host loses it. A public address on a host that has only a
/// private one was never the host's own: it is that of a NAT gateway, and came from `--address`.
fn choose(
    setting: Option<PublicIp>,
    detected: Option<IpAddr>,
    is_own: impl Fn(IpAddr) -> bool,
) -> Option<IpAddr> {
    match (setting, detected) {
        (Some(PublicIp::Recorded(recorded)), Some(detected)) => {
            let is_behind_nat = is_private(detected) && !is_private(recorded);
            Some(if is_own(recorded) || is_behind_nat { recorded } else { detected })
        }
        _ => setting.map(PublicIp::address).or(detected),
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

/// A control host's address is in its certificate. A worker's is the one that reaches etcd.
/// Whatever needs these files reports it if they cannot be read.
fn address_in_cluster(identity: &Identity) -> Option<IpAddr> {
    let routed = || identity.controls().ok()?.into_iter().min().and_then(address_towards);
    identity.address().ok().or_else(routed)
}

/// The address that the default route sends from, if there is such a route.
fn default_route_address() -> Option<IpAddr> {
    const OFF_ANY_NETWORK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    address_towards(OFF_ANY_NETWORK.into())
}

/// Connecting a UDP socket only consults the routing table. No packet is sent.
pub(crate) fn address_towards(other: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if other.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((other, API_PORT)).ok()?;
    socket.local_addr().ok().map(|own| own.ip())
}

fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// Fails unless etcd can listen at that address, and other hosts could reach it there.
pub(crate) fn check_own(address: IpAddr) -> Result<()> {
    let is_reachable = !address.is_unspecified() && !address.is_loopback();
    ensure!(is_reachable, "other hosts cannot reach {address}; give another with --address");
    ensure!(is_own(address), "{address} is not an address of this host; give one with --address");
    Ok(())
}

/// Precedes the line, which tells it from one that an earlier release recorded.
const CHOSEN_COMMENT: &str = "# From --address. Without this setting, fleetd detects the address.";

/// The text of fleet.conf with `public_ip` set to that address, and all else as it was.
pub(crate) fn with_public_ip(conf: &str, address: IpAddr) -> String {
    let is_replaced = |line: &str| {
        let key = line.split_once('=').map(|(key, _)| key.trim());
        line == CHOSEN_COMMENT || key.is_some_and(|key| key.eq_ignore_ascii_case("public_ip"))
    };
    let kept: Vec<_> = conf.lines().filter(|line| !is_replaced(line)).collect();
    format!("{}\n\n{CHOSEN_COMMENT}\npublic_ip={address}\n", kept.join("\n").trim_end())
}

#[cfg(test)]
mod tests {
    use super::PublicIp::{Chosen, Recorded};
    use super::*;

    #[test]
    fn only_a_recorded_address_that_the_host_has_lost_gives_way() {
        let [routed, second, lost, gateway] =
            ["10.0.0.1", "10.1.0.1", "10.0.0.9", "203.0.113.1"].map(|ip| ip.parse().unwrap());
        let listed = |setting| choose(setting, Some(routed), |ip| [routed, second].contains(&ip));
        assert_eq!(listed(None), Some(routed));
        assert_eq!(listed(Some(Chosen(lost))), Some(lost));
        assert_eq!(listed(Some(Recorded(lost))), Some(routed));
        assert_eq!(listed(Some(Recorded(second))), Some(second));
        assert_eq!(listed(Some(Recorded(gateway))), Some(gateway));
    }

    #[test]
    fn a_new_public_ip_replaces_the_old_and_keeps_other_lines() {
        let address = "10.0.0.2".parse().unwrap();
        let once = with_public_ip("#public_ip=x\nPublic_IP = 10.0.0.1\nmetadata=az=a", address);
        let expected =
            format!("#public_ip=x\nmetadata=az=a\n\n{CHOSEN_COMMENT}\npublic_ip=10.0.0.2\n");
        assert_eq!(once, expected);
        assert_eq!(with_public_ip(&once, address), expected);
    }
}
