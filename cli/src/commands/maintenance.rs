//! `accept-rewind` and `reclaim-space`: the commands for an etcd that has been in trouble.

use anyhow::Result;
use fleet_client::Client;

use crate::exit::Exit;
use crate::output::{complain, say};

/// Has machines follow an etcd that has gone back in time.
pub(super) async fn accept_rewind(client: &Client) -> Result<Exit> {
    let machines = client.accept_rewind().await?;
    if machines.is_empty() {
        say!("No machine has found etcd rewound");
    }
    for id in machines {
        say!("Machine {id} will follow etcd as it is");
    }
    Ok(Exit::SUCCESS)
}

/// Compacts and defragments etcd. It fails if anything is left for the operator to do.
pub(super) async fn reclaim_space(client: &Client) -> Result<Exit> {
    let response = client.reclaim_space().await?;
    for member in &response.members {
        let after = mebibytes(member.bytes_after);
        let before = mebibytes(member.bytes_before);
        let quota = mebibytes(member.quota_bytes);
        say!("{}: {after}, from {before}; its quota is {quota}", member.endpoint);
    }
    for problem in &response.problems {
        complain!("{problem}");
    }
    Ok(Exit::success_if(response.problems.is_empty()))
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / (1024.0 * 1024.0))
}
