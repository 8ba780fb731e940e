//! Changes fleet.conf, and keeps whatever else the operator has put there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use fleet_pki::write_atomically;

/// This precedes a chosen `public_ip`, and tells it from one that an earlier release recorded.
const CHOSEN_COMMENT: &str = "# From --address. Without this setting, fleetd detects the address.";

/// Adds a line at the end of the file, and creates the file if there is none.
pub(crate) fn append(path: &Path, line: &str) -> Result<()> {
    try_append(path, line).with_context(|| format!("cannot write {}", path.display()))
}

fn try_append(path: &Path, line: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().create(true).append(true).open(path)?;
    write!(file, "\n{line}\n")?;
    file.sync_all()
}

/// Has the daemon list this address, whatever the file said before.
pub(crate) fn set_public_ip(path: &Path, address: IpAddr) -> Result<()> {
    // This creates the file if there is none.
    append(path, "")?;
    // The file may be a link, and may hold a password, so its target and its mode are kept.
    let target = path.canonicalize()?;
    let mode = target.metadata()?.permissions().mode();
    let text = with_public_ip(&fs::read_to_string(&target)?, address);
    write_atomically(&target, &text, mode)?;
    tracing::info!("{} now has public_ip={address}", path.display());
    Ok(())
}

/// The file's text with `public_ip` set to that address, and all else as it was.
fn with_public_ip(text: &str, address: IpAddr) -> String {
    let is_replaced = |line: &str| {
        let key = line.split_once('=').map(|(key, _)| key.trim());
        line == CHOSEN_COMMENT || key.is_some_and(|key| key.eq_ignore_ascii_case("public_ip"))
    };
    let kept: Vec<_> = text.lines().filter(|line| !is_replaced(line)).collect();
    format!("{}\n\n{CHOSEN_COMMENT}\npublic_ip={address}\n", kept.join("\n").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_public_ip_replaces_the_old_and_keeps_other_lines() {
        let address = "10.0.0.2".parse().unwrap();
        let once = with_public_ip("#public_ip=x\nPublic_IP = 10.0.0.1\nmetadata=az=a", address);
        let expected =
            format!("#public_ip=x\nmetadata=az=a\n\n{CHOSEN_COMMENT}\npublic_ip=10.0.0.2\n");
        assert_eq!(once, expected);
        assert_eq!(with_public_ip(&once, address), expected);
    }
}
