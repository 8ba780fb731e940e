//! Finds out why this host's etcd member does not catch up with the others.

use std::io;
use std::process::Command;
use std::time::Duration;

use fleet_registry::EtcdMember;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::systemctl::is_active;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Gives the likeliest cause, with what to do about it, and the end of the member's log. The text
/// is the context of etcd's own error, so its last words introduce that.
pub(crate) async fn why_behind(own: &EtcdMember, members: &[EtcdMember]) -> String {
    let cause = likeliest_cause(own, members).await;
    format!("{cause}\nThe end of its log:\n{}\netcd's answer", end_of_log())
}

async fn likeliest_cause(own: &EtcdMember, members: &[EtcdMember]) -> String {
    // etcd exits if it reaches no peer, so the network is looked at before the service.
    for peer in members.iter().filter(|member| member.id != own.id) {
        if let Err(error) = check_reachable(&peer.peer_url).await {
            return format!(
                "this host cannot connect to the member at {} ({error}). Start that member, or open its port in the firewall.",
                peer.peer_url
            );
        }
    }
    if !is_active("fleet-etcd.service") {
        return "fleet-etcd.service is not running on this host.".into();
    }
    format!(
        "this host reaches the other members, so they may not reach it at {}. Check that no firewall blocks that port, that etcd runs with no https_proxy there, and that they see this host under that address.",
        own.peer_url
    )
}

async fn check_reachable(peer_url: &str) -> io::Result<()> {
    let address = peer_url.trim_start_matches("https://");
    timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    Ok(())
}

fn end_of_log() -> String {
    let arguments = ["--unit=fleet-etcd", "--lines=5", "--output=cat", "--no-pager"];
    match Command::new("journalctl").args(arguments).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).trim_end().to_owned(),
        Err(error) => format!("cannot run journalctl: {error}"),
    }
}
