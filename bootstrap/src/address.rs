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
        match self {
            Self::Chosen(address) | Self::Recorded(address) => address,
        }
    }
}

/// The address to list for this host now, if it has any.
pub fn current_address(setting: Option<PublicIp>, identity: Option<&Identity>) -> Option<IpAddr> {
    let detected = identity.and_then(address_in_cluster).or_else(default_route_address);
    choose(setting, detected, is_own)
}

/// Chooses between the setting and the address that was detected.
fn choose(
    setting: Option<PublicIp>,
    detected: Option<IpAddr>,
    is_own: impl Fn(IpAddr) -> bool,
) -> Option<IpAddr> {
    let recorded = match setting {
        None => return detected,
        Some(PublicIp::Chosen(chosen)) => return Some(chosen),
        Some(PublicIp::Recorded(recorded)) => recorded,
    };
    let Some(detected) = detected else { return Some(recorded) };
    // A recorded address counts until the host loses it. A public address on a host that has only a
    // private one was never the host's own: it is that of a NAT gateway, and came from `--address`.
    let is_behind_nat = is_private(detected) && !is_private(recorded);
    Some(if is_own(recorded) || is_behind_nat { recorded } else { detected })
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
    if let Ok(certified) = identity.address() {
        return Some(certified);
    }
    // The stored order is random, and the answer should not be.
    let control = identity.controls().ok()?.into_iter().min()?;
    address_towards(control)
}

/// The address that the default route sends from, if there is such a route.
fn default_route_address() -> Option<IpAddr> {
    const OFF_ANY_NETWORK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    address_towards(OFF_ANY_NETWORK.into())
}

/// The address from which this host would send to `other`, if it has a route there.
pub(crate) fn address_towards(other: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = match other {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    // Connecting a UDP socket only consults the routing table. No packet is sent.
    socket.connect((other, API_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Whether one of this host's interfaces has the address.
fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// Fails unless etcd can listen at that address, and other hosts could reach it there.
pub(crate) fn check_usable_for_etcd(address: IpAddr) -> Result<()> {
    let is_reachable = !address.is_unspecified() && !address.is_loopback();
    ensure!(is_reachable, "other hosts cannot reach {address}; give another with --address");
    ensure!(is_own(address), "{address} is not an address of this host; give one with --address");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::PublicIp::{Chosen, Recorded};
    use super::*;

    #[test]
    fn only_a_recorded_address_that_the_host_has_lost_gives_way() {
        let routed = IpAddr::from([10, 0, 0, 1]);
        let second = IpAddr::from([10, 1, 0, 1]);
        let lost = IpAddr::from([10, 0, 0, 9]);
        let gateway = IpAddr::from([203, 0, 113, 1]);
        let listed = |setting| choose(setting, Some(routed), |ip| [routed, second].contains(&ip));
        assert_eq!(listed(None), Some(routed));
        assert_eq!(listed(Some(Chosen(lost))), Some(lost));
        assert_eq!(listed(Some(Recorded(lost))), Some(routed));
        assert_eq!(listed(Some(Recorded(second))), Some(second));
        assert_eq!(listed(Some(Recorded(gateway))), Some(gateway));
    }
}
