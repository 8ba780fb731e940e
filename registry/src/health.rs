//! How each of etcd's members says that it is.

use etcd_client::{Client, GetOptions};
use futures_util::future::join_all;

use crate::etcd::Etcd;
use crate::key::Key;
use crate::{Error, Registry, Settings, Tls, legacy};

/// etcd's own default.
const DEFAULT_QUOTA: u64 = 2 << 30;

#[derive(Clone, Debug, Default)]
pub struct MemberHealth {
    /// The member's ID, as in [`EtcdMember`](crate::EtcdMember).
    pub member: u64,
    pub version: String,
    pub has_leader: bool,
    pub alarms: Vec<String>,
    pub bytes: u64,
    /// Unless it would not tell.
    pub quota: Option<u64>,
}

impl MemberHealth {
    /// The quota in bytes, taken to be the default if the member would not tell.
    pub fn quota_or_default(&self) -> u64 {
        self.quota.map_or(DEFAULT_QUOTA, |quota| quota.max(1))
    }
}

/// Before 3.6, only etcd's metrics have it.
fn quota_in_metrics(endpoint: &str, settings: &Settings) -> Option<u64> {
    let config =
        ureq::Agent::config_builder().timeout_global(Some(settings.longest_request())).proxy(None);
    let agent = config.tls_config(legacy::tls_config(&settings.tls).ok()?).build().new_agent();
    let text = agent
        .get(format!("{}/metrics", endpoint.trim_end_matches('/')))
        .call()
        .ok()?
        .body_mut()
        .read_to_string()
        .ok()?;
    let value =
        text.lines().find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "))?;
    Some(value.parse::<f64>().ok()? as u64)
}

pub(crate) async fn health_of(member: &Etcd) -> Result<MemberHealth, Error> {
    let status = member.call(|mut client: Client| async move { client.status().await }).await?;
    let mut quota = u64::try_from(status.db_size_quota()).ok().filter(|quota| *quota > 0);
    if quota.is_none() && member.settings.dialer.is_none() {
        let member = member.clone();
        quota = tokio::task::spawn_blocking(move || {
            quota_in_metrics(&member.endpoint(0), &member.settings)
        })
        .await
        .ok()
        .flatten();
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

impl Registry {
    /// By endpoint.
    pub async fn etcd_health(&self) -> Vec<(String, Result<MemberHealth, Error>)> {
        let members = self.etcd.each_member();
        let answers = join_all(members.iter().map(health_of)).await;
        members.iter().map(|member| member.endpoint(0)).zip(answers).collect()
    }

    /// Whether etcd lets a client read the cluster's records that has no certificate and no login.
    pub async fn is_open_to_anyone(&self) -> bool {
        let ours = &*self.etcd.settings;
        let tls = Tls { certificate_and_key: None, ..ours.tls.clone() };
        let stranger = Registry::new(Settings { tls, login: None, ..ours.clone() });
        stranger.has_cluster().await.is_ok()
    }

    /// Whether etcd still has all of its history.
    pub async fn is_uncompacted(&self) -> Result<bool, Error> {
        let first = Some(GetOptions::new().with_revision(1));
        match self.etcd.get(&self.keys.of(&Key::Cluster), first).await {
            Err(error) if error.is_refusal_for("has been compacted") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub fn tls(&self) -> &crate::Tls {
        &self.etcd.settings.tls
    }
}
