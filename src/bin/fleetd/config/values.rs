//! A parser for each kind of value that a setting can have. An error says what to write instead.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::{Resources, parse_boolean, parse_duration};

/// etcd grants no shorter lease.
const MIN_TTL: Duration = Duration::from_secs(2);
const MIN_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(10);
const QUOTES: [char; 2] = ['"', '\''];

/// Takes any text.
pub fn text(value: &str) -> Result<String> {
    Ok(value.to_owned())
}

/// Takes a whole number, which may be negative.
pub fn integer(value: &str) -> Result<i64> {
    value.parse().map_err(|_| anyhow!("write a whole number"))
}

/// Takes a number that fits in a page token of the HTTP API.
pub fn page_size(value: &str) -> Result<NonZeroU16> {
    value.parse().map_err(|_| anyhow!("write a number from 1 to 65535"))
}

/// Takes a boolean in any of systemd's spellings.
pub fn boolean(value: &str) -> Result<bool> {
    parse_boolean(value).context("write true or false")
}

/// Takes seconds, or a time with units such as `1m30s`.
pub fn duration(value: &str) -> Result<Duration> {
    parse_duration(value).map_err(|help| anyhow!(help))
}

/// Takes the time to live of a lease, and rounds it down to etcd's whole seconds.
pub fn ttl(value: &str) -> Result<Duration> {
    let ttl = duration(value)?;
    ensure!(ttl >= MIN_TTL, "the least that etcd grants is {MIN_TTL:?}");
    Ok(Duration::from_secs(ttl.as_secs()))
}

/// Takes a duration that leaves time for a renewal.
pub fn certificate_lifetime(value: &str) -> Result<Duration> {
    let lifetime = duration(value)?;
    let least = MIN_CERTIFICATE_LIFETIME;
    ensure!(lifetime >= least, "give at least {} seconds", least.as_secs());
    Ok(lifetime)
}

/// Takes an IPv4 or IPv6 address.
pub fn ip_address(value: &str) -> Result<IpAddr> {
    value.parse().context("it is not an IP address")
}

/// Takes amounts such as `cpu=4,memory=8G`.
pub fn resources(value: &str) -> Result<Resources> {
    Ok(value.parse()?)
}

/// Takes an absolute path, which need not exist.
pub fn absolute_path(value: &str) -> Result<PathBuf> {
    ensure!(value.starts_with('/'), "write an absolute path");
    Ok(value.into())
}

/// Takes the path of a PEM file. The file is read now, so that a mistake shows at the start.
pub fn pem_file(path: &str) -> Result<PathBuf> {
    let contents = std::fs::read(path)?;
    ensure!(String::from_utf8_lossy(&contents).contains("-----BEGIN "), "it is not a PEM file");
    Ok(path.into())
}

/// Takes a list of URLs, which may be in square brackets.
pub fn servers(list: &str) -> Result<Vec<String>> {
    let list = list.trim();
    let in_brackets = list.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let servers = list_items(in_brackets.unwrap_or(list)).map(server_url);
    let servers = servers.collect::<Result<Vec<_>>>()?;
    ensure!(!servers.is_empty(), "name at least one server");
    Ok(servers)
}

/// Takes a list of DNS names and IP addresses.
pub fn host_names(list: &str) -> Result<Vec<String>> {
    let checked = |name: &str| {
        let is_dns_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let is_valid = is_dns_name || name.parse::<IpAddr>().is_ok();
        ensure!(
            is_valid,
            "{name:?} is no host; write a name or an address, with no scheme or port"
        );
        Ok(name.to_owned())
    };
    list_items(list).map(checked).collect()
}

/// Takes a list of `key=value` pairs. They stay in their order, and a key may be repeated.
pub fn metadata(list: &str) -> Result<Vec<(String, String)>> {
    list_items(list).map(metadata_pair).collect()
}

fn server_url(url: &str) -> Result<String> {
    match url.split_once("://") {
        Some(("http" | "https", host)) if !host.is_empty() && !host.contains(' ') => {
            Ok(url.to_owned())
        }
        _ => bail!("{url:?} is not a URL such as http://10.0.0.1:2379"),
    }
}

fn metadata_pair(item: &str) -> Result<(String, String)> {
    let not_a_pair = || anyhow!("{item:?} is not key=value; write pairs such as az=a,role=web");
    let (key, value) = item.split_once('=').ok_or_else(not_a_pair)?;
    let key = unquote(key);
    let value = unquote(value);
    let has_second_pair = value.split_once(' ').is_some_and(|(_, rest)| rest.contains('='));
    ensure!(!has_second_pair, "{item:?} looks like several pairs; put commas between them");
    if key.is_empty() {
        return Err(not_a_pair());
    }
    Ok((key.to_owned(), value.to_owned()))
}

/// Splits a list at its commas. Each item may be in quotes, and empty ones are dropped.
fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|item| unquote(item).trim()).filter(|item| !item.is_empty())
}

fn unquote(text: &str) -> &str {
    text.trim().trim_matches(QUOTES)
}
