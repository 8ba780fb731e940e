//! What etcd says of its own state, for `fleetctl doctor`.

use etcd_client::{Client, GetOptions};
use fleet_client::Tls;
use futures_util::future::join_all;

use super::client::EtcdClient;
use super::http;
use super::settings::EtcdSettings;
use crate::error::{Error, RefusalKind};
use crate::kinds::cluster::ClusterRecord;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

/// etcd's own default.
const DEFAULT_QUOTA: u64 = 2 << 30;
const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";

#[derive(Clone, Debug, Default)]
pub struct MemberHealth {
    /// The member's ID, as in [`EtcdMember`](crate::EtcdMember).
    pub member: u64,
    pub version: String,
    pub has_leader: bool,
    pub alarms: Vec<String>,
    /// The size of its database file.
    pub bytes: u64,
    /// The limit on that size, unless the member would not tell.
    pub quota: Option<u64>,
}

impl MemberHealth {
    /// The quota in bytes, taken to be the default if the member would not tell.
    pub fn quota_or_default(&self) -> u64 {
        self.quota.map_or(DEFAULT_QUOTA, |quota| quota.max(1))
    }
}

pub(super) async fn health_of(member: &EtcdClient) -> Result<MemberHealth, Error> {
    let status = member.call(|mut client: Client| async move { client.status().await }).await?;
    let mut quota = u64::try_from(status.db_size_quota()).ok().filter(|quota| *quota > 0);
    // Before 3.6, only etcd's metrics have the quota. They cannot be reached through a tunnel.
    if quota.is_none() && member.settings.dialer.is_none() {
        let member = member.clone();
        let asking = tokio::task::spawn_blocking(move || quota_in_metrics(&member));
        quota = asking.await.ok().flatten();
    }
    Ok(MemberHealth {
        member: status.header().map_or(0, |header| header.member_id()),
        version: status.version().into(),
        has_leader: status.leader() != 0,
        alarms: status.errors().into(),
        bytes: status.db_size().try_into().unwrap_or(0),
        quota,
    })
}

fn quota_in_metrics(member: &EtcdClient) -> Option<u64> {
    let url = format!("{}/metrics", member.only_endpoint().trim_end_matches('/'));
    let fetch = || {
        let config = http::configure(&member.settings.tls, member.settings.longest_request())?;
        config.build().new_agent().get(&url).call()?.body_mut().read_to_string()
    };
    let metrics =
        fetch().inspect_err(|error| tracing::debug!("cannot read {url}: {error}")).ok()?;
    let value = metrics.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC))?;
    Some(value.parse::<f64>().ok()? as u64)
}

impl Registry {
    /// Each endpoint, with what the member there says.
    pub async fn etcd_health(&self) -> Vec<(String, Result<MemberHealth, Error>)> {
        let members = self.etcd.each_member();
        let answers = join_all(members.iter().map(health_of)).await;
        members.iter().map(EtcdClient::only_endpoint).zip(answers).collect()
    }

    /// Whether a client with no certificate and no login can read the cluster's records.
    pub async fn is_open_to_anyone(&self) -> bool {
        let ours = &*self.etcd.settings;
        let tls = Tls { certificate_and_key: None, ..ours.tls.clone() };
        let stranger = Registry::new(EtcdSettings { tls, login: None, ..ours.clone() });
        stranger.has_cluster().await.is_ok()
    }

    /// Whether etcd still has all of its history.
    pub async fn is_uncompacted(&self) -> Result<bool, Error> {
        let key = self.keys.of(&ClusterRecord::key(&Singleton));
        match self.etcd.get(&key, GetOptions::new().with_revision(1)).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_refusal(RefusalKind::Compacted) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
