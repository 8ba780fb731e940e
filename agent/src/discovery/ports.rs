//! Allocates ports to units, and writes the files from which systemd gives them their variables.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::ops::Range;

use fleet_model::{PortName, PortRequest, Ports, UnitName, UnitSpec};
use serde::{Deserialize, Serialize};

use crate::inputs::layout::Layout;
use crate::storage::disk::{self, DiskError, log_failure};
use crate::storage::versioned;

/// These are below the ports that Linux gives to outgoing connections.
const RANGE: Range<u16> = 20_000..32_000;

type Allocations = BTreeMap<UnitName, Ports>;

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    units: Allocations,
}

/// The files that hold the machine's ports.
pub(super) struct PortFiles {
    layout: Layout,
    saved: Allocations,
    /// What each unit's file of variables is known to hold.
    written: Allocations,
}

impl PortFiles {
    pub fn new(layout: Layout) -> Self {
        Self { layout, saved: Allocations::new(), written: Allocations::new() }
    }

    /// Reads what an earlier daemon has allocated. What a running unit was given counts most, since
    /// the lasting file may have been lost.
    pub fn load<'a>(&mut self, adopted: impl Iterator<Item = &'a UnitSpec>) -> Allocations {
        match versioned::read::<Saved>(&self.layout.allocated_ports()) {
            Ok(saved) => self.saved = saved.units,
            Err(error) => tracing::warn!("{error}"),
        }
        let mut allocations = self.saved.clone();
        for spec in adopted.filter(|spec| requests(spec).next().is_some()) {
            match disk::read_if_present(&self.layout.port_variables_of(&spec.name)) {
                Ok(text) => {
                    let mut given = parse_variables(&text.unwrap_or_default());
                    given.retain(|name, _| requests(spec).any(|it| it == name));
                    allocations.entry(spec.name.clone()).or_default().extend(given);
                }
                Err(error) => tracing::warn!("{error}"),
            }
        }
        allocations
    }

    /// If this fails, the units get other ports after a reboot.
    pub fn save(&mut self, allocations: &Allocations) {
        if self.saved != *allocations {
            self.saved = allocations.clone();
            let saved = Saved { units: allocations.clone() };
            log_failure(versioned::write_lasting(&self.layout.allocated_ports(), &saved));
        }
    }

    pub fn write_variables(&mut self, unit: &UnitName, ports: Ports) -> Result<(), DiskError> {
        if self.written.get(unit) != Some(&ports) {
            let lines =
                ports.iter().map(|(name, number)| format!("{}={number}\n", name.variable()));
            let text: String = lines.collect();
            disk::write_if_changed(&self.layout.port_variables_of(unit), text.as_bytes())?;
            self.written.insert(unit.clone(), ports);
        }
        Ok(())
    }

    /// Has every file of variables looked at again, in case someone has changed it.
    pub fn recheck_files(&mut self) {
        self.written.clear();
    }
}

fn parse_variables(text: &str) -> Ports {
    let parse = |line: &str| {
        let (variable, number) = line.split_once('=')?;
        Some((PortName::of_variable(variable)?, number.parse().ok()?))
    };
    text.lines().filter_map(parse).collect()
}

/// The names of the ports that the machine is to choose.
fn requests(spec: &UnitSpec) -> impl Iterator<Item = &PortName> {
    let ports = spec.discovery().ports.iter();
    ports.filter(|(_, request)| **request == PortRequest::Allocated).map(|(name, _)| name)
}

/// The same for several versions, each port with its unit.
fn requests_of_all<'a>(specs: &[&'a UnitSpec]) -> BTreeSet<(&'a UnitName, &'a PortName)> {
    specs.iter().flat_map(|spec| requests(spec).map(|port| (&spec.name, port))).collect()
}

/// Gives a number to each port of these versions that lacks one, as far as there are any.
pub(super) fn allocate(
    allocations: &mut Allocations,
    specs: &[&UnitSpec],
    is_free: impl Fn(u16) -> bool,
) {
    let mut lacking = requests_of_all(specs);
    lacking.retain(|(unit, port)| !allocations.get(*unit).is_some_and(|it| it.contains_key(port)));
    if lacking.is_empty() {
        return;
    }
    let fixed =
        specs.iter().flat_map(|spec| spec.discovery().port_numbers(&Ports::new()).into_values());
    let taken: BTreeSet<_> =
        allocations.values().flat_map(Ports::values).copied().chain(fixed).collect();
    // A random start makes it unlikely that a stale address leads to another service.
    let start = fastrand::u16(RANGE);
    let candidates = (start..RANGE.end).chain(RANGE.start..start);
    let free = candidates.filter(|number| !taken.contains(number) && is_free(*number));
    for ((unit, port), number) in lacking.into_iter().zip(free) {
        allocations.entry(unit.clone()).or_default().insert(port.clone(), number);
    }
}

/// Frees the ports that none of these versions has.
pub(super) fn release_others(allocations: &mut Allocations, specs: &[&UnitSpec]) {
    let needed = requests_of_all(specs);
    allocations.retain(|unit, ports| {
        ports.retain(|port, _| needed.contains(&(unit, port)));
        !ports.is_empty()
    });
}

/// Whether nothing on the host has the port, for TCP or UDP, on any address.
pub(super) fn is_free_on_host(port: u16) -> bool {
    // Any other error, as on a host with no IPv6, says nothing of the port.
    let is_taken =
        |outcome: io::Result<()>| outcome.is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
    [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].into_iter().all(|address| {
        !is_taken(TcpListener::bind((address, port)).map(drop))
            && !is_taken(UdpSocket::bind((address, port)).map(drop))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::host::unit;

    #[test]
    fn a_port_avoids_the_hosts_own_and_other_units_and_lasts_while_it_is_needed() {
        let a = unit("a", "[X-Fleet]\nPort=http fixed=20001\n").spec;
        let b = unit("b", "[X-Fleet]\nPort=http admin\n").spec;
        let mut allocations = Allocations::new();
        let numbers = |allocations: &Allocations| {
            BTreeSet::from_iter(allocations.values().flat_map(Ports::values).copied())
        };
        allocate(&mut allocations, &[&a], |port| port <= 20_001);
        assert_eq!(numbers(&allocations), [20_000].into());

        allocate(&mut allocations, &[&a, &b], |port| port <= 20_003);
        assert_eq!(numbers(&allocations), [20_000, 20_002, 20_003].into());

        release_others(&mut allocations, &[&a]);
        assert_eq!(numbers(&allocations), [20_000].into());
    }

    #[test]
    fn a_port_that_something_listens_on_is_not_free() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        assert!(!is_free_on_host(tcp.local_addr().unwrap().port()));
        assert!(!is_free_on_host(udp.local_addr().unwrap().port()));
    }
}
