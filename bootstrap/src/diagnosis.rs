//! Finding out why this host's etcd member does not catch up with the others.

use std::process::Command;
use std::time::Duration;

use fleet_registry::EtcdMember;
use tokio::net::TcpStream;

use crate::host::systemctl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The likeliest cause, with what to do about it, and the end of the member's log.
pub(crate) async fn why_behind(own: &EtcdMember, members: &[EtcdMember]) -> String {
    format!("{}\nThe end of its log:\n{}\netcd's answer", cause(own, members).await, end_of_log())
}

async fn cause(own: &EtcdMember, members: &[EtcdMember]) -> String {
    // etcd exits if it reaches no peer, so the network is looked at before the service.
    for peer in members.iter().filter(|member| member.id != own.id) {
        if let Err(error) = connect(&peer.peer_url).await {
            return format!(
                "this host cannot connect to the member at {} ({error}). Start that member, or open its port in the firewall.",
                peer.peer_url
            );
        }
    }
    if systemctl("is-active fleet-etcd.service").is_err() {
        return "fleet-etcd.service is not running on this host.".into();
    }
    format!(
        "this host reaches the other members, so they may not reach it at {}. Check that no firewall blocks that port, that etcd runs with no https_proxy there, and that they see this host under that address.",
        own.peer_url
    )
}

async fn connect(peer_url: &str) -> std::io::Result<()> {
    let address = peer_url.trim_start_matches("https://");
    tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await?.map(drop)
}

fn end_of_log() -> String {
    let arguments = ["--unit=fleet-etcd", "--lines=5", "--output=cat", "--no-pager"];
    match Command::new("journalctl").args(arguments).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim_end().to_owned(),
        Err(error) => format!("cannot run journalctl: {error}"),
    }
}
