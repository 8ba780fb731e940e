//! Starts, stops and looks at the host's own services.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs `systemctl` with the arguments, which are separated by spaces.
pub(crate) fn systemctl(arguments: &str) -> Result<()> {
    let output = Command::new("systemctl")
        .args(arguments.split(' '))
        .output()
        .context("cannot run systemctl")?;
    ensure!(
        output.status.success(),
        "`systemctl {arguments}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// Whether systemd says that the service is running.
pub(crate) fn is_active(service: &str) -> bool {
    systemctl(&format!("is-active {service}")).is_ok()
}
