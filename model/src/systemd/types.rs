//! The `<type>`s that `options.txt` refers to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use super::calendar::is_calendar;
use super::catalog::catalog;
use super::numbers::{bytes, integer, is_signal, percent, seconds};
use crate::name::UnitName;
use crate::text::words::parse_boolean;

/// A type of value.
struct Type {
    name: &'static str,
    /// This says how to write one, for a message.
    description: &'static str,
    accepts: fn(&str) -> bool,
}

const fn of(name: &'static str, description: &'static str, accepts: fn(&str) -> bool) -> Type {
    Type { name, description, accepts }
}

/// The types that have rules of their own. Any other is a set of names in `names.txt`, or a range
/// of whole numbers.
const TYPES: &[Type] = &[
    of("text", "text", |_| true),
    of("boolean", "yes or no", |text| parse_boolean(text).is_some()),
    of("time", "a time span such as 90s or 1h 30min", |text| seconds(text).is_some()),
    of("nanoseconds", "a time span such as 50ns", is_nanoseconds),
    of("calendar", "a calendar event such as daily or Mon *-*-* 02:30", is_calendar),
    of("size", "a size such as 512M or 2G", |text| bytes(text).is_some()),
    of("percent", "a percentage up to 100%", is_at_most_whole),
    of("cpu-percent", "a percentage such as 150%", |text| percent(text).is_some()),
    of("mode", "an octal mode such as 0644", is_mode),
    of("hex", "hexadecimal digits", |text| is_made_of(text, |c| c.is_ascii_hexdigit())),
    of("base64", "Base64 text", is_base64),
    of("log-namespace", "a name", |text| is_alphanumeric_or(text, ":-_.@")),
    of("signal", "a signal such as SIGTERM", is_signal),
    of("cpus", "indices such as 0-3 6", is_cpu_set),
    of("path", "an absolute path with no `..`", is_path),
    of("relative-path", "a relative path with no `..`", is_relative_path),
    of("file-name", "a name with no `/`", |text| is_relative_path(text) && !text.contains('/')),
    of("path-condition", "an absolute path, after any `|` and then any `!`", is_path_condition),
    of("unit", "a unit's whole name, such as db.service", |text| unit(text).is_some()),
    of("socket-unit", "a name that ends in .socket", |text| is_unit_of_type(text, "socket")),
    of("slice-unit", "a name that ends in .slice", |text| is_unit_of_type(text, "slice")),
    of("service-unit", "a name that ends in .service, and not a template", is_service),
    of("user", "one name or numeric ID", is_user),
    of("variable", "a variable's name", is_variable),
    of("assignment", "NAME=value, in quotes if it holds a blank", is_assignment),
    of("credential", "NAME:value", |text| text.contains(':') && !text.starts_with(':')),
    of("url", "a URL that starts with http://, https://, file:/, info: or man:", is_url),
    of("bus-name", "a D-Bus name such as org.example.App", is_bus_name),
    of("address", "a port, or an IP address and a port", is_address),
    of("network", "an IP address, perhaps with a prefix length", is_network),
    of("netlink", "a netlink family and perhaps a group", is_netlink),
    of("interface", "a network interface's name", is_interface),
    of("bind-rule", "a rule such as any or ipv4:tcp:80-89", is_bind_rule),
    of("bpf-program", "TYPE:PATH", is_bpf_program),
    of("device-access", "a device, and any of r, w and m", is_device_access),
    of("device-limit", "a device's path and an amount", is_device_limit),
];

/// Whether the text is a value of the type.
pub(super) fn accepts(type_name: &str, text: &str) -> bool {
    if let Some(known) = TYPES.iter().find(|known| known.name == type_name) {
        return (known.accepts)(text);
    }
    if let Some(mut members) = catalog().members(type_name) {
        return members.any(|member| member.eq_ignore_ascii_case(text));
    }
    let Some(bounds) = bounds(type_name) else { return false };
    integer(text).is_some_and(|number| bounds.contains(&number))
}

/// How to write a value of the type.
pub(super) fn describe(type_name: &str) -> String {
    if let Some(known) = TYPES.iter().find(|known| known.name == type_name) {
        return known.description.to_owned();
    }
    match bounds(type_name) {
        Some(bounds) if *bounds.end() >= i32::MAX.into() => "a whole number".to_owned(),
        Some(bounds) => format!("a number from {} to {}", bounds.start(), bounds.end()),
        None => format!("a known {} name", type_name.replace('-', " ")),
    }
}

/// The range of a type such as `-20..19`.
fn bounds(type_name: &str) -> Option<RangeInclusive<i128>> {
    let (least, most) = type_name.split_once("..")?;
    Some(least.parse().ok()?..=most.parse().ok()?)
}

fn is_made_of(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(is_allowed)
}

fn is_alphanumeric_or(text: &str, others: &str) -> bool {
    is_made_of(text, |c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Only the syntax matters here, so nanoseconds are checked as if they were microseconds.
fn is_nanoseconds(text: &str) -> bool {
    seconds(&text.replace("nsec", "us").replace("ns", "us")).is_some()
}

fn is_at_most_whole(text: &str) -> bool {
    percent(text).is_some_and(|percent| percent <= 100.0)
}

fn is_bpf_program(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, path)| is_path(path))
}

fn is_mode(text: &str) -> bool {
    !text.starts_with('+') && u32::from_str_radix(text, 8).is_ok_and(|mode| mode <= 0o7777)
}

fn is_base64(text: &str) -> bool {
    let digits = text.replace([' ', '\t'], "");
    is_alphanumeric_or(&digits, "+/=-_") && digits.len().is_multiple_of(4)
}

fn is_cpu_set(text: &str) -> bool {
    text.split([' ', '\t', ',']).filter(|range| !range.is_empty()).all(is_cpu_range)
}

fn is_cpu_range(range: &str) -> bool {
    const MAX_CPUS: i128 = 8_192;
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (integer(first), integer(last)) {
        (Some(first), Some(last)) => first <= last && last < MAX_CPUS,
        _ => false,
    }
}

fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.split('/').all(|part| part != "..")
}

fn is_relative_path(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('/') && text.split('/').all(|part| part != "..")
}

fn is_path_condition(text: &str) -> bool {
    let text = text.strip_prefix('|').unwrap_or(text);
    is_path(text.strip_prefix('!').unwrap_or(text))
}

/// A name that is valid to systemd, which has dropped two of the types that fleet knew.
fn unit(text: &str) -> Option<UnitName> {
    let name: UnitName = text.parse().ok()?;
    let is_dropped = matches!(name.unit_type(), "busname" | "snapshot");
    (!is_dropped && name.quadlet_kind().is_none()).then_some(name)
}

fn is_unit_of_type(text: &str, unit_type: &str) -> bool {
    unit(text).is_some_and(|name| name.unit_type() == unit_type)
}

fn is_service(text: &str) -> bool {
    unit(text).is_some_and(|name| name.unit_type() == "service" && !name.is_template())
}

fn is_user(text: &str) -> bool {
    // These two mean "no user" to 16-bit and to 32-bit system calls.
    const RESERVED_IDS: [u32; 2] = [0xffff, u32::MAX];
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.chars().all(|c| c.is_ascii_digit()) {
        let is_plain = text == "0" || !text.starts_with('0');
        return is_plain && text.parse().is_ok_and(|id: u32| !RESERVED_IDS.contains(&id));
    }
    !matches!(text, "." | "..")
        && !text.contains(|c: char| c.is_ascii_control() || ":/".contains(c))
}

fn is_variable(text: &str) -> bool {
    is_alphanumeric_or(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit())
}

fn is_assignment(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| is_variable(name))
}

fn is_url(text: &str) -> bool {
    let schemes = ["http://", "https://", "file:/", "info:", "man:"];
    let rest = schemes.iter().find_map(|scheme| text.strip_prefix(scheme));
    rest.is_some_and(|rest| !rest.is_empty() && rest.is_ascii())
}

fn is_bus_name(text: &str) -> bool {
    let is_part = |part: &str| {
        is_alphanumeric_or(part, "_-") && !part.starts_with(|c: char| c.is_ascii_digit())
    };
    text.contains('.') && text.split('.').all(is_part)
}

fn is_port(text: &str) -> bool {
    integer(text).is_some_and(|port| (1..=65_535).contains(&port))
}

fn is_netlink(text: &str) -> bool {
    const FAMILIES: &str = "route firewall inet-diag nflog xfrm selinux iscsi audit fib-lookup \
        connector netfilter ip6-fw dnrtmsg kobject-uevent generic scsitransport ecryptfs rdma";
    let is_number = |text: &str| integer(text).is_some_and(|number| number >= 0);
    let (family, group) = text.split_once([' ', '\t']).unwrap_or((text, "0"));
    let is_family = is_number(family) || FAMILIES.split(' ').any(|known| known == family);
    is_family && is_number(group.trim_start())
}

fn is_bind_rule(text: &str) -> bool {
    text.split(':').all(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        matches!(part, "any" | "ipv4" | "ipv6" | "tcp" | "udp") || (is_port(first) && is_port(last))
    })
}

fn is_address(text: &str) -> bool {
    // An interface may follow a `%`.
    let text = match text.split_once('%') {
        Some((address, _)) if address.contains(':') => address,
        _ => text,
    };
    let Some((host, port)) = text.rsplit_once(':') else { return is_port(text) };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host = match in_brackets {
        Some(host) => host.parse::<Ipv6Addr>().is_ok(),
        None => host.parse::<Ipv4Addr>().is_ok(),
    };
    is_host && is_port(port)
}

fn is_network(text: &str) -> bool {
    let (address, length) = text.split_once('/').unwrap_or((text, "0"));
    let Ok(address) = address.parse::<IpAddr>() else { return false };
    let max_length = if address.is_ipv4() { 32 } else { 128 };
    length.parse().is_ok_and(|length: u8| length <= max_length)
}

fn is_interface(text: &str) -> bool {
    let is_number = text.chars().all(|c| c.is_ascii_digit());
    is_made_of(text, |c| c.is_ascii_graphic() && !":/%".contains(c)) && !is_number
}

fn is_device_access(text: &str) -> bool {
    let (device, rights) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    let device = device.trim_start_matches(['"', '\'']);
    let prefixes = ["/dev/", "/run/systemd/inaccessible/", "block-", "char-"];
    let is_device = prefixes.iter().any(|prefix| device.starts_with(prefix));
    is_device && rights.trim_start().chars().all(|right| "rwm".contains(right))
}

fn is_device_limit(text: &str) -> bool {
    let Some((device, amount)) = text.split_once([' ', '\t']) else { return false };
    let amount = amount.trim_start();
    let is_amount = bytes(amount).is_some() || seconds(amount).is_some();
    is_path(device.trim_matches(['"', '\''])) && is_amount
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::systemd::values::COMMAND;

    #[test]
    fn every_type_in_the_table_is_known() {
        for name in catalog().forms().filter_map(|form| form.type_name) {
            let is_known = TYPES.iter().any(|known| known.name == name)
                || catalog().members(name).is_some()
                || bounds(name).is_some();
            assert!(is_known || name == COMMAND, "{name}");
        }
    }
}
