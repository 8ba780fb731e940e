//! The lab's etcd members.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::blueprint::Blueprint;
use crate::node::Node;
use crate::sandbox::Sandbox;

/// The address of member N ends in this number plus N.
const ADDRESS_BASE: u8 = 200;

/// An etcd member that runs beside the hosts, with no TLS and no accounts.
pub struct Etcd {
    node: Node,
    flags: Vec<String>,
}

impl Deref for Etcd {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

fn peer_url(node: &Node) -> String {
    format!("http://{}:2380", node.ip)
}

impl Etcd {
    /// Attaches the blueprint's members to the network, and starts none.
    pub(crate) fn build_all(sandbox: &Arc<Sandbox>, blueprint: &Blueprint) -> Result<Vec<Self>> {
        let attach = |number| Node::attach(sandbox, format!("etcd{number}"), ADDRESS_BASE + number);
        let nodes = (1..=blueprint.etcd_members).map(attach).collect::<Result<Vec<_>>>()?;
        let peers: Vec<_> =
            nodes.iter().map(|node| format!("{}={}", node.name, peer_url(node))).collect();
        let mut flags = vec![format!("--initial-cluster={}", peers.join(","))];
        flags.extend(blueprint.etcd_flags.iter().cloned());
        Ok(nodes.into_iter().map(|node| Self { node, flags: flags.clone() }).collect())
    }

    /// The URL for clients.
    pub fn url(&self) -> String {
        format!("http://{}:2379", self.ip)
    }

    /// The member's data folder.
    pub fn data(&self) -> PathBuf {
        self.dir().join("data")
    }

    /// Starts the member, with its data from any earlier start.
    pub fn start(&self) -> Result<()> {
        self.start_with(&[])
    }

    /// `LAB_ETCD` names another binary to run. etcd 3.6 has no v2 API, so a member that stands for
    /// fleet's old etcd always runs the installed one.
    fn program(&self) -> String {
        let needs_v2 = self.flags.iter().any(|flag| flag == "--enable-v2");
        std::env::var("LAB_ETCD").ok().filter(|_| !needs_v2).unwrap_or("etcd".into())
    }

    /// Starts the member with flags that override the usual ones.
    pub fn start_with(&self, flags: &[String]) -> Result<()> {
        let usual = [
            "nsenter".into(),
            format!("--net={}", self.namespace_path()),
            self.program(),
            format!("--name={}", self.name),
            format!("--data-dir={}", self.data().display()),
            format!("--listen-client-urls={}", self.url()),
            format!("--advertise-client-urls={}", self.url()),
            format!("--listen-peer-urls={}", peer_url(self)),
            format!("--initial-advertise-peer-urls={}", peer_url(self)),
        ];
        self.launch(&[&usual, &self.flags[..], flags].concat())
    }
}
