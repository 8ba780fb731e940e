//! The D-Bus object path of a unit. Working it out saves a call to systemd.

use fleet_model::SystemdName;

const PREFIX: &str = "/org/freedesktop/systemd1/unit/";

/// systemd writes every byte as `_` and hex, but for letters and digits that do not come first.
pub(super) fn path_of(name: &SystemdName) -> String {
    let mut path = PREFIX.to_owned();
    for (index, byte) in name.as_str().bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && index > 0) {
            path.push(byte.into());
        } else {
            path += &format!("_{byte:02x}");
        }
    }
    path
}

/// The unit that has this path, if it is one that fleetd could run.
pub(super) fn unit_at(path: &str) -> Option<SystemdName> {
    let mut pieces = path.strip_prefix(PREFIX)?.split('_');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        name.push(u8::from_str_radix(hex, 16).ok()?.into());
        name.push_str(rest);
    }
    name.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_object_paths_convert_both_ways() {
        let name: SystemdName = "9a_b@1.service".parse().unwrap();
        assert_eq!(path_of(&name), format!("{PREFIX}_39a_5fb_401_2eservice"));
        assert_eq!(unit_at(&path_of(&name)), Some(name));
    }
}
