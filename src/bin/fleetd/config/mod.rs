//! The daemon's settings, from fleet.conf and `FLEET_*` variables.
//!
//! `syntax` reads the file, `raw` merges it with the variables, and `values` parses each kind of
//! value. A new setting is a field of [`Config`], and a line in `Config::from_raw`.

mod raw;
mod syntax;
mod values;

use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_agent::SystemdScope;
use fleet_bootstrap::PublicIp;
use fleet_client::{Pem, SecretKeys, Tls};
use fleet_model::{Metadata, RepeatedKey, Resources, repeated_keys};
use fleet_pki::{Identity, ServerFiles, etcd_url};
use fleet_registry::Login;

use raw::RawSettings;

/// The file that is read if `--config` names none. It need not exist.
pub const DEFAULT_FILE: &str = "/etc/fleet/fleet.conf";

const DEFAULT_AGENT_TTL: Duration = Duration::from_secs(30);
const DEFAULT_CACHE_RETENTION: Duration = Duration::from_secs(60 * 60);
const DEFAULT_SECRET_KEY_FILE: &str = "/etc/fleet/secret.key";
const DEFAULT_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const DEFAULT_MASS_LOSS_GRACE: Duration = Duration::from_secs(120);
const DEFAULT_PAGE_SIZE: NonZeroU16 = NonZeroU16::new(100).unwrap();

const HOW_TO_FIX_REPEATED_KEY: &str = "remove one, or use two keys, as in web=true,db=true";

/// The settings, checked and with their defaults filled in.
#[derive(Clone)]
pub struct Config {
    /// How to reach etcd, from the `etcd_*` settings or else from the identity.
    pub etcd: fleet_registry::EtcdSettings,
    /// Whether `etcd_servers` is set, so that the operator looks after etcd.
    pub has_own_etcd: bool,
    /// The host's keys, if it has joined with a token or founded the cluster.
    pub identity: Option<Identity>,
    /// The keys that encrypt secrets.
    pub secret_keys: SecretKeys,
    /// How long a file or an artifact stays cached once nothing needs it.
    pub cache_retention: Duration,
    /// The lifetime of the certificates that this host signs.
    pub certificate_lifetime: Duration,
    /// The files with which the API answers in TLS.
    pub api_tls: Option<ServerFiles>,
    /// Whether the TCP sockets of `fleet.socket` let anyone in.
    pub insecure_tcp: bool,
    /// The names by which browsers may reach the console, besides the host's own.
    pub console_hosts: Vec<String>,
    /// How long the machine's session outlasts its latest heartbeat.
    pub agent_ttl: Duration,
    /// The settings that count while this machine leads.
    pub engine: fleet_engine::EngineSettings,
    /// How many items a page of the HTTP API has.
    pub token_limit: NonZeroU16,
    /// The address to list for this machine. Without it, the routing table decides.
    pub public_ip: Option<PublicIp>,
    /// The machine's metadata, before any override through the API.
    pub metadata: Metadata,
    /// The keys to which `metadata` gives two values. The later one counts.
    pub repeated_metadata: Vec<RepeatedKey>,
    /// The resources that are configured. Memory and cores are detected if they are not among them.
    pub resources: Resources,
    /// Where the agent puts unit files, if not in the default place.
    pub units_directory: Option<PathBuf>,
    /// Where the API listens when systemd passes no socket, if not in the default place.
    pub api_socket: Option<PathBuf>,
    /// The systemd that units run in, which the key `systemd_user` sets.
    pub systemd_scope: SystemdScope,
    /// Whether this machine never leads. That is always so on a worker.
    pub disable_engine: bool,
    /// Whether debug messages are logged.
    pub verbose: bool,
    /// What the operator should know about the settings that were given.
    pub warnings: Vec<String>,
}

impl Config {
    /// Loads the settings that a daemon can run with.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let config = Self::load_for_bootstrap(path)?;
        ensure!(
            !config.etcd.endpoints.is_empty(),
            "identity_directory names no control host; run `fleetd init` or `fleetd join`"
        );
        Ok(config)
    }

    /// Loads the settings for the commands that fill `identity_directory`, which may still be empty.
    pub fn load_for_bootstrap(path: Option<&Path>) -> Result<Self> {
        let file = path.unwrap_or(Path::new(DEFAULT_FILE));
        let text = match std::fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_none() => String::new(),
            text => text.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let variables = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        });
        Self::from_raw(RawSettings::gather(&file.display().to_string(), &text, variables)?)
    }

    /// Fails if taking up `next` in a running daemon would cut it off from its units or clients.
    pub fn check_reload(&self, next: &Self) -> Result<()> {
        ensure!(
            self.api_socket == next.api_socket
                && self.identity == next.identity
                && self.systemd_scope == next.systemd_scope,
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
        if let Some(repeated) = self.repeated_metadata.first() {
            bail!("metadata: {repeated}; {HOW_TO_FIX_REPEATED_KEY}");
        }
        Ok(())
    }

    /// Logs what the operator should know about the settings.
    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }

    fn from_raw(mut raw: RawSettings) -> Result<Self> {
        let etcd_servers = raw.take("etcd_servers", values::servers)?;
        let has_own_etcd = etcd_servers.is_some();
        let identity = raw.take("identity_directory", values::absolute_path)?.map(Identity);
        let mut etcd = take_etcd_settings(&mut raw, etcd_servers)?;
        let mut api_tls = take_api_tls(&mut raw)?;
        if let Some(identity) = &identity {
            ensure!(
                !has_own_etcd && api_tls.is_none(),
                "identity_directory takes the place of etcd_servers and api_certfile; remove one side"
            );
            etcd.endpoints = identity.controls()?.into_iter().map(etcd_url).collect();
            etcd.tls = identity.into();
            api_tls = Some(identity.server_files());
        }
        let is_worker = identity.as_ref().is_some_and(|identity| !identity.is_control());

        let metadata = raw.take("metadata", values::metadata)?.unwrap_or_default();
        let repeated_metadata =
            repeated_keys(metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        for repeated in &repeated_metadata {
            let earlier = &repeated.earlier;
            raw.warn(format!(
                "metadata: {repeated}, so {earlier} is ignored; {HOW_TO_FIX_REPEATED_KEY}"
            ));
        }

        Ok(Self {
            secret_keys: take_secret_keys(&mut raw, identity.as_ref())?,
            cache_retention: raw
                .take("cache_retention", values::duration)?
                .unwrap_or(DEFAULT_CACHE_RETENTION),
            etcd,
            has_own_etcd,
            identity,
            api_tls,
            metadata: metadata.into_iter().collect(),
            repeated_metadata,
            public_ip: take_public_ip(&mut raw)?,
            certificate_lifetime: raw
                .take("certificate_lifetime", values::certificate_lifetime)?
                .unwrap_or(DEFAULT_CERTIFICATE_LIFETIME),
            insecure_tcp: raw.take_switch("insecure_tcp")?,
            console_hosts: raw.take("console_hosts", values::host_names)?.unwrap_or_default(),
            agent_ttl: raw.take("agent_ttl", values::ttl)?.unwrap_or(DEFAULT_AGENT_TTL),
            engine: take_engine_settings(&mut raw)?,
            token_limit: raw.take("token_limit", values::page_size)?.unwrap_or(DEFAULT_PAGE_SIZE),
            resources: raw.take("resources", values::resources)?.unwrap_or_default(),
            units_directory: raw.take("units_directory", values::absolute_path)?,
            api_socket: raw.take("api_socket", values::absolute_path)?,
            systemd_scope: SystemdScope::user_if(raw.take_switch("systemd_user")?),
            disable_engine: raw.take_switch("disable_engine")? || is_worker,
            verbose: raw.take("verbosity", values::integer)?.is_some_and(|level| level > 0),
            // This comes last, because it warns of every key that has not been taken.
            warnings: raw.into_warnings(),
        })
    }
}

fn take_etcd_settings(
    raw: &mut RawSettings,
    servers: Option<Vec<String>>,
) -> Result<fleet_registry::EtcdSettings> {
    let key_prefix = raw.take("etcd_key_prefix", values::text)?;
    let request_timeout = raw.take("etcd_request_timeout", values::duration)?;
    let resync_interval = raw.take("resync_interval", values::duration)?;
    let authority = raw.take("etcd_cafile", values::pem_file)?;
    let key_pair = raw.take_pair("etcd_certfile", "etcd_keyfile", values::pem_file)?;
    let login = raw.take_pair("etcd_username", "etcd_password", values::text)?;

    let default = fleet_registry::EtcdSettings::default();
    Ok(fleet_registry::EtcdSettings {
        endpoints: servers.unwrap_or(default.endpoints),
        key_prefix: key_prefix.unwrap_or(default.key_prefix),
        request_timeout: request_timeout.unwrap_or(default.request_timeout),
        resync_interval: resync_interval.unwrap_or(default.resync_interval),
        dialer: None,
        tls: Tls {
            authority: authority.map(Pem::File),
            certificate_and_key: key_pair
                .map(|(certificate, key)| (Pem::File(certificate), Pem::File(key))),
            server_name: None,
        },
        login: login.map(|(user, password)| Login { user, password }),
    })
}

fn take_secret_keys(raw: &mut RawSettings, identity: Option<&Identity>) -> Result<SecretKeys> {
    match (identity, raw.take("secret_key_file", values::absolute_path)?) {
        (Some(_), Some(_)) => {
            bail!("identity_directory takes the place of secret_key_file; remove that")
        }
        (Some(identity), None) => Ok(SecretKeys::OfControlHost(identity.clone())),
        (None, file) => {
            Ok(SecretKeys::FromOperator(file.unwrap_or(DEFAULT_SECRET_KEY_FILE.into())))
        }
    }
}

fn take_api_tls(raw: &mut RawSettings) -> Result<Option<ServerFiles>> {
    let key_pair = raw.take_pair("api_certfile", "api_keyfile", values::pem_file)?;
    Ok(key_pair.map(|(certificate, key)| ServerFiles {
        certificate,
        key,
        authority: None,
        links: None,
    }))
}

fn take_public_ip(raw: &mut RawSettings) -> Result<Option<PublicIp>> {
    let address = raw.take("public_ip", values::ip_address)?;
    let source = if raw.is_public_ip_recorded() { PublicIp::Recorded } else { PublicIp::Chosen };
    Ok(address.map(source))
}

fn take_engine_settings(raw: &mut RawSettings) -> Result<fleet_engine::EngineSettings> {
    let mass_loss_grace = raw.take("mass_loss_grace", values::duration)?;
    Ok(fleet_engine::EngineSettings {
        serves_workers_since: None,
        is_hot_standby: false,
        mass_loss_grace: mass_loss_grace.unwrap_or(DEFAULT_MASS_LOSS_GRACE),
        compact_after: raw.take("etcd_compact_after", values::duration)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Config::from_raw(RawSettings::gather("fleet.conf", text, variables)?)
    }

    #[test]
    fn a_variable_beats_the_file_even_when_empty() {
        let text = "agent_ttl=\"1m30s\"\nmetadata=a=b\nverbosity=1";
        let config = config(text, &[("FLEET_METADATA", ""), ("FLEET_VERBOSITY", "0")]).unwrap();
        assert_eq!(config.agent_ttl.as_secs(), 90);
        assert!(config.metadata.is_empty());
        assert!(!config.verbose);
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
            assert!(message.starts_with("fleet.conf:2: "), "{message}");
            assert!(message.contains(fix), "{message}");
        }
        assert!(config("etcd_username=root", &[]).is_err());
    }

    #[test]
    fn a_repeated_metadata_key_keeps_its_later_value_but_no_reload_may_add_one() {
        let plain = config("metadata=role=a", &[]).unwrap();
        let repeated = config("metadata=role=a,role=b", &[]).unwrap();
        assert_eq!(repeated.metadata["role"], "b");
        assert!(repeated.warnings[0].contains("as role=a and role=b"), "{:?}", repeated.warnings);
        assert!(plain.check_reload(&repeated).is_err());
        assert!(repeated.check_reload(&repeated).is_ok());
        assert!(repeated.check_reload(&plain).is_ok());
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
    fn keys_without_effect_get_a_warning() {
        let config =
            config("enable_grpc=true\nmetdata=a=b\nverbosity=1\nverbosity=0", &[("FLEET_X", "1")])
                .unwrap();
        let expected = [
            "no longer matters",
            "did you mean metadata?",
            "FLEET_X: x is not a setting",
            "line 4 sets it again",
        ];
        assert_eq!(config.warnings.len(), expected.len());
        for (warning, part) in config.warnings.iter().zip(expected) {
            assert!(warning.contains(part), "{warning}");
        }
    }
}
