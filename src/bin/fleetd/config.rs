//! The daemon's settings, from fleet.conf and `FLEET_*` variables.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_bootstrap::PublicIp;
use fleet_client::{Pem, Tls};
use fleet_model::{
    Metadata, RepeatedKey, Resources, closest, parse_boolean, parse_duration, repeated_keys,
};
use fleet_pki::{Identity, ServerFiles, etcd_url};
use fleet_registry::Login;

use crate::conf_file;

pub const DEFAULT_FILE: &str = "/etc/fleet/fleet.conf";
const DEFAULT_PAGE_SIZE: NonZeroU16 = NonZeroU16::new(100).unwrap();
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// etcd grants no shorter lease.
const SHORTEST_TTL: Duration = Duration::from_secs(2);

const REPEAT_FIX: &str = "remove one, or use two keys, as in web=true,db=true";

/// fleet's keys that have no effect, and why.
const RETIRED: [(&str, &str); 5] = [
    ("engine_reconcile_interval", "the engine acts on every change, and leads for agent_ttl"),
    ("enable_grpc", "daemons never call each other, and the API always speaks gRPC"),
    ("disable_watches", "an agent watches only its own orders, which costs etcd little"),
    ("verify_units", "units are not signed"),
    ("authorized_keys_file", "units are not signed"),
];

pub struct Config {
    pub etcd: fleet_registry::Settings,
    pub has_own_etcd: bool,
    pub identity: Option<Identity>,
    pub certificate_lifetime: Duration,
    pub api_tls: Option<ServerFiles>,
    pub insecure_tcp: bool,
    pub agent_ttl: Duration,
    pub engine: fleet_engine::Settings,
    pub token_limit: NonZeroU16,
    pub public_ip: Option<PublicIp>,
    pub metadata: Metadata,
    /// The keys to which `metadata` gives two values. The later one counts.
    pub repeated_metadata: Vec<RepeatedKey>,
    pub resources: Resources,
    pub units_directory: Option<PathBuf>,
    pub api_socket: Option<PathBuf>,
    pub systemd_user: bool,
    pub disable_engine: bool,
    pub verbose: bool,
    /// What the operator should know about the settings that were given.
    pub remarks: Vec<String>,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let config = Self::load_unfinished(path)?;
        ensure!(
            !config.etcd.endpoints.is_empty(),
            "identity_directory names no control host; run `fleetd init` or `fleetd join`"
        );
        Ok(config)
    }

    /// For the commands that fill `identity_directory`.
    pub fn load_unfinished(path: Option<&Path>) -> Result<Self> {
        let file = path.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match std::fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_none() => String::new(),
            text => text.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let variables = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        });
        Self::read(Given::gather(&file.display().to_string(), &text, variables)?)
    }

    /// Fails if taking up `next` in a running daemon would cut it off from its units or clients.
    pub fn check_successor(&self, next: &Self) -> Result<()> {
        ensure!(
            (&self.api_socket, &self.identity, self.systemd_user)
                == (&next.api_socket, &next.identity, next.systemd_user),
            "api_socket, identity_directory and systemd_user cannot be reloaded"
        );
        // Someone who adds a second value expects the first to stay, and units may depend on it.
        if next.metadata != self.metadata {
            next.check_metadata()?;
        }
        Ok(())
    }

    /// Fails if a metadata key has two values. A daemon that starts only warns of that, because it
    /// may have units to adopt that were placed by the later value.
    pub fn check_metadata(&self) -> Result<()> {
        match self.repeated_metadata.first() {
            Some(repeat) => bail!("metadata: {repeat}; {REPEAT_FIX}"),
            None => Ok(()),
        }
    }

    fn read(mut given: Given) -> Result<Self> {
        let usual = fleet_registry::Settings::default();
        let (own_etcd, identity) = (
            given.take("etcd_servers", servers)?,
            given.take("identity_directory", absolute)?.map(Identity),
        );
        let has_own_etcd = own_etcd.is_some();
        let mut etcd = fleet_registry::Settings {
            endpoints: own_etcd.unwrap_or(usual.endpoints),
            key_prefix: given.take("etcd_key_prefix", text)?.unwrap_or(usual.key_prefix),
            request_timeout: given
                .take("etcd_request_timeout", duration)?
                .unwrap_or(usual.request_timeout),
            resync_interval: given
                .take("resync_interval", duration)?
                .unwrap_or(usual.resync_interval),
            dialer: None,
            tls: Tls {
                authority: given.take("etcd_cafile", pem)?.map(Pem::File),
                certificate_and_key: given
                    .take_both(["etcd_certfile", "etcd_keyfile"], pem)?
                    .map(|(certificate, key)| (Pem::File(certificate), Pem::File(key))),
                server_name: None,
            },
            login: (given.take_both(["etcd_username", "etcd_password"], text)?)
                .map(|(user, password)| Login { user, password }),
        };
        let mut api_tls = given
            .take_both(["api_certfile", "api_keyfile"], pem)?
            .map(|(certificate, key)| ServerFiles { certificate, key, authority: None });
        if let Some(identity) = &identity {
            ensure!(
                !has_own_etcd && api_tls.is_none(),
                "identity_directory takes the place of etcd_servers and api_certfile; remove one side"
            );
            etcd.endpoints = identity.controls()?.into_iter().map(etcd_url).collect();
            (etcd.tls, api_tls) = (identity.into(), Some(identity.server_files()));
        }
        let pairs = given.take("metadata", metadata)?.unwrap_or_default();
        let repeated_metadata =
            repeated_keys(pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        given.repeats.extend(repeated_metadata.iter().map(|repeat| {
            format!("metadata: {repeat}, so {} is ignored; {REPEAT_FIX}", repeat.earlier)
        }));
        let source =
            if given.is_public_ip_recorded { PublicIp::Recorded } else { PublicIp::Chosen };
        let public_ip =
            given.take("public_ip", |ip| ip.parse().context("it is not an IP address"))?;
        let is_worker = identity.as_ref().is_some_and(|host| !host.is_control());
        Ok(Self {
            etcd,
            has_own_etcd,
            identity,
            api_tls,
            certificate_lifetime: given.take("certificate_lifetime", lifetime)?.unwrap_or(30 * DAY),
            insecure_tcp: given.take("insecure_tcp", switch)?.unwrap_or(false),
            agent_ttl: given.take("agent_ttl", ttl)?.unwrap_or(Duration::from_secs(30)),
            engine: fleet_engine::Settings {
                mass_loss_grace: given
                    .take("mass_loss_grace", duration)?
                    .unwrap_or(Duration::from_secs(120)),
                compact_after: given.take("etcd_compact_after", duration)?,
            },
            token_limit: given.take("token_limit", page_size)?.unwrap_or(DEFAULT_PAGE_SIZE),
            public_ip: public_ip.map(source),
            metadata: pairs.into_iter().collect(),
            repeated_metadata,
            resources: given.take("resources", |list| Ok(list.parse()?))?.unwrap_or_default(),
            units_directory: given.take("units_directory", absolute)?,
            api_socket: given.take("api_socket", absolute)?,
            systemd_user: given.take("systemd_user", switch)?.unwrap_or(false),
            disable_engine: given.take("disable_engine", switch)?.unwrap_or(false) || is_worker,
            verbose: given.take("verbosity", number)?.is_some_and(|level| level > 0),
            remarks: given.remarks(),
        })
    }
}

/// Settings as they were written, each with where.
struct Given {
    values: BTreeMap<String, (String, String)>,
    known: Vec<&'static str>,
    repeats: Vec<String>,
    is_public_ip_recorded: bool,
}

/// Whether the `public_ip` that counts is on the line after `identity_directory`, which is how
/// earlier releases of `init` and `join` wrote the two.
fn is_public_ip_recorded(entries: &[conf_file::Entry]) -> bool {
    let last = entries.iter().rfind(|entry| entry.key == "public_ip");
    last.is_some_and(|last| {
        entries.iter().any(|entry| entry.key == "identity_directory" && entry.line + 1 == last.line)
    })
}

impl Given {
    fn gather(
        file: &str,
        text: &str,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Self> {
        let entries =
            conf_file::parse(text).map_err(|(line, why)| anyhow!("{file}:{line}: {why}"))?;
        let mut is_public_ip_recorded = is_public_ip_recorded(&entries);
        let (mut values, mut repeats) = (BTreeMap::new(), Vec::new());
        for conf_file::Entry { key, value, line } in entries {
            if let Some((_, earlier)) =
                values.insert(key.clone(), (value, format!("{file}:{line}")))
            {
                repeats.push(format!("{earlier}: {key} is ignored, as line {line} sets it again"));
            }
        }
        let from_variables = variables.filter_map(|(name, value)| {
            Some((name.strip_prefix("FLEET_")?.to_lowercase(), (value, name)))
        });
        for (key, value) in from_variables {
            is_public_ip_recorded &= key != "public_ip";
            values.insert(key, value);
        }
        Ok(Self { values, known: Vec::new(), repeats, is_public_ip_recorded })
    }

    /// An empty value means the default.
    fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let given = self.values.remove(key).filter(|(value, _)| !value.is_empty());
        let parse = |(value, place): (String, String)| {
            parse(&value).with_context(|| format!("{place}: {key}={value} cannot be used"))
        };
        given.map(parse).transpose()
    }

    fn take_both<T>(
        &mut self,
        [a, b]: [&'static str; 2],
        parse: fn(&str) -> Result<T>,
    ) -> Result<Option<(T, T)>> {
        let (first, second) = (self.take(a, parse)?, self.take(b, parse)?);
        ensure!(
            first.is_some() == second.is_some(),
            "{a} and {b} go together; set both or neither"
        );
        Ok(first.zip(second))
    }

    fn remarks(self) -> Vec<String> {
        let remark = |(key, (_, place)): (&String, &(String, String))| match (
            RETIRED.iter().find(|(old, _)| old == key),
            closest(key, self.known.clone()),
        ) {
            (Some((_, why)), _) => format!("{place}: {key} no longer matters: {why}"),
            (_, Some(near)) => format!("{place}: {key} is ignored; did you mean {near}?"),
            _ => format!("{place}: {key} is not a setting, and is ignored"),
        };
        self.values.iter().map(remark).chain(self.repeats.clone()).collect()
    }
}

fn text(value: &str) -> Result<String> {
    Ok(value.to_owned())
}

fn number(value: &str) -> Result<i64> {
    value.parse().ok().context("write a whole number")
}

fn page_size(value: &str) -> Result<NonZeroU16> {
    value.parse().ok().context("write a number from 1 to 65535")
}

fn switch(value: &str) -> Result<bool> {
    parse_boolean(value).context("write true or false")
}

fn duration(value: &str) -> Result<Duration> {
    parse_duration(value).map_err(|help| anyhow!(help))
}

fn ttl(value: &str) -> Result<Duration> {
    let ttl = duration(value)?;
    ensure!(ttl >= SHORTEST_TTL, "the least that etcd grants is {SHORTEST_TTL:?}");
    Ok(Duration::from_secs(ttl.as_secs()))
}

fn lifetime(value: &str) -> Result<Duration> {
    let lifetime = duration(value)?;
    ensure!(lifetime >= Duration::from_secs(10), "give at least 10 seconds");
    Ok(lifetime)
}

fn absolute(value: &str) -> Result<PathBuf> {
    ensure!(value.starts_with('/'), "write an absolute path");
    Ok(value.into())
}

fn pem(path: &str) -> Result<PathBuf> {
    let contents = std::fs::read(path)?;
    ensure!(String::from_utf8_lossy(&contents).contains("-----BEGIN "), "it is not a PEM file");
    Ok(path.into())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.split(',');
    items.map(|item| item.trim().trim_matches(['"', '\'']).trim()).filter(|item| !item.is_empty())
}

fn servers(list: &str) -> Result<Vec<String>> {
    let list = list.trim();
    let list = list.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(list);
    let server = |url: &str| match url.split_once("://") {
        Some(("http" | "https", host)) if !host.is_empty() && !host.contains(' ') => {
            Ok(url.to_owned())
        }
        _ => bail!("{url:?} is not a URL such as http://10.0.0.1:2379"),
    };
    let servers = items(list).map(server).collect::<Result<Vec<_>>>()?;
    ensure!(!servers.is_empty(), "name at least one server");
    Ok(servers)
}

fn metadata(list: &str) -> Result<Vec<(String, String)>> {
    let pair = |item: &str| {
        let unquoted = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
        match item.split_once('=').map(|(key, value)| (unquoted(key), unquoted(value))) {
            Some((_, value))
                if value.split_once(' ').is_some_and(|(_, rest)| rest.contains('=')) =>
            {
                bail!("{item:?} looks like several pairs; put commas between them")
            }
            Some((key, value)) if !key.is_empty() => Ok((key, value)),
            _ => bail!("{item:?} is not key=value; write pairs such as az=a,role=web"),
        }
    };
    items(list).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Config::read(Given::gather("fleet.conf", text, variables)?)
    }

    #[test]
    fn a_variable_beats_the_file_even_when_empty() {
        let text = "agent_ttl=\"1m30s\"\nmetadata=a=b\nverbosity=1";
        let config = config(text, &[("FLEET_METADATA", ""), ("FLEET_VERBOSITY", "0")]).unwrap();
        assert_eq!(
            (config.agent_ttl.as_secs(), config.metadata.len(), config.verbose),
            (90, 0, false)
        );
    }

    #[test]
    fn lists_may_be_written_in_several_ways() {
        for list in [
            "http://a:1,http://[::1]",
            "[\"http://a:1\", 'http://[::1]']",
            "'http://a:1, http://[::1]'",
        ] {
            let config = config(&format!("etcd_servers={list}"), &[]).unwrap();
            assert_eq!(config.etcd.endpoints, ["http://a:1", "http://[::1]"]);
        }
        for list in
            ["az=a,url=x=y", "\"az = a, url=x=y,\"", "\"az=a\",\"url=x=y\"", "az='a',url=x=y"]
        {
            let config = config(&format!("metadata={list}"), &[]).unwrap();
            assert_eq!(format!("{:?}", config.metadata), r#"{"az": "a", "url": "x=y"}"#);
        }
    }

    #[test]
    fn a_bad_value_is_refused_with_its_place_and_the_fix() {
        for (line, fix) in [
            ("agent_ttl=soon", "such as 30"),
            ("agent_ttl=1s", "the least that etcd grants"),
            ("disable_engine=maybe", "true or false"),
            ("metadata=web", "az=a,role=web"),
            ("metadata=az=a role=web", "commas"),
            ("etcd_servers=10.0.0.1", "http://10.0.0.1:2379"),
            ("resources=memory=lots", "512M"),
            ("certificate_lifetime=1", "10 seconds"),
            ("public_ip=me", "not an IP address"),
            ("units_directory=units", "absolute"),
            ("etcd_cafile=/nonexistent", "No such file"),
        ] {
            let message = format!("{:#}", config(&format!("\n{line}"), &[]).err().unwrap());
            assert!(message.starts_with("fleet.conf:2: ") && message.contains(fix), "{message}");
        }
        assert!(config("etcd_username=root", &[]).is_err());
    }

    #[test]
    fn a_repeated_metadata_key_keeps_its_later_value_but_no_reload_may_add_one() {
        let [plain, repeated] = ["role=a", "role=a,role=b"]
            .map(|list| config(&format!("metadata={list}"), &[]).unwrap());
        assert_eq!(repeated.metadata["role"], "b");
        assert!(repeated.remarks[0].contains("as role=a and role=b"), "{:?}", repeated.remarks);
        assert!(plain.check_successor(&repeated).is_err());
        assert!(repeated.check_successor(&repeated).is_ok());
        assert!(repeated.check_successor(&plain).is_ok());
        assert!(config("resources=gpu=1,gpu=2", &[]).is_err());
    }

    #[test]
    fn a_public_ip_is_the_operators_unless_an_earlier_join_wrote_it() {
        let address = "10.0.0.1".parse().unwrap();
        let joined = "identity_directory=/nonexistent\npublic_ip=10.0.0.1\n";
        let read = |text: &str, variables| config(text, variables).unwrap().public_ip.unwrap();
        assert_eq!(read(joined, &[]), PublicIp::Recorded(address));
        assert_eq!(read(joined, &[("FLEET_PUBLIC_IP", "10.0.0.1")]), PublicIp::Chosen(address));
        assert_eq!(read(&format!("{joined}public_ip=10.0.0.1"), &[]), PublicIp::Chosen(address));
        assert_eq!(read("public_ip=10.0.0.1", &[]), PublicIp::Chosen(address));
    }

    #[test]
    fn keys_without_effect_are_remarked_on() {
        let config =
            config("enable_grpc=true\nmetdata=a=b\nverbosity=1\nverbosity=0", &[("FLEET_X", "1")])
                .unwrap();
        let expected = [
            "no longer matters",
            "did you mean metadata?",
            "FLEET_X: x is not a setting",
            "line 4 sets it again",
        ];
        assert_eq!(config.remarks.len(), expected.len());
        assert!(config.remarks.iter().zip(expected).all(|(remark, part)| remark.contains(part)));
    }
}
