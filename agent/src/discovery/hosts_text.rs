//! The text of the file that a unit sees as `/etc/hosts`. This is pure.
//!
//! A bind mount does not see a rename, so the file is changed in place while the unit may be reading
//! it. A line that stays therefore keeps its offset, and every reader finds it.

use std::collections::BTreeSet;

use fleet_model::{Endpoints, SERVICE_DOMAIN, ServiceName, instances, is_host_label};

const MARK: &str = "\n# fleetd has added the rest of this file.\n";

/// The lines that name a service and each of its instances.
pub(super) fn lines_of(service: &ServiceName, endpoints: &Endpoints) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (copy, endpoint) in instances(endpoints) {
        let address = endpoint.address;
        if endpoint.is_ready() {
            lines.insert(format!("{address} {service}.{SERVICE_DOMAIN}"));
        }
        if let Some(instance) = copy.unit.instance().filter(|it| is_host_label(it)) {
            lines.insert(format!("{address} {instance}.{service}.{SERVICE_DOMAIN}"));
        }
    }
    lines
}

/// The text that follows `old`: the host's own file, and then these lines.
pub(super) fn next_text(old: &str, own: &str, mut lines: BTreeSet<String>) -> String {
    let head = format!("{own}{MARK}");
    // A line that goes is overwritten with blanks, and a later one may take its place.
    let keep = |slot: &str| {
        if lines.remove(slot.trim_end()) { slot.to_owned() } else { " ".repeat(slot.len()) }
    };
    let mut slots: Vec<_> = old.strip_prefix(&head).unwrap_or_default().lines().map(keep).collect();
    let mut gaps = slots.iter_mut().filter(|slot| slot.trim().is_empty());
    let mut appended = Vec::new();
    for line in lines {
        match gaps.find(|gap| gap.len() >= line.len()) {
            Some(gap) => gap.replace_range(..line.len(), &line),
            None => appended.push(line),
        }
    }
    slots.extend(appended);
    while slots.pop_if(|slot| slot.trim().is_empty()).is_some() {}
    slots.iter().fold(head, |text, slot| text + slot + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(all: &[&str]) -> BTreeSet<String> {
        all.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_line_that_stays_keeps_its_offset_and_gaps_are_used_again() {
        let own = "127.0.0.1 localhost";
        let first = next_text("", own, lines(&["10.0.0.10 db", "10.0.0.2 db", "10.0.0.3 db"]));
        let second = next_text(&first, own, lines(&["10.0.0.2 db"]));
        let third =
            next_text(&second, own, lines(&["10.0.0.2 db", "10.0.0.4 db", "10.0.0.55 long"]));

        assert_eq!(second, format!("{own}{MARK}            \n10.0.0.2 db\n"));
        assert_eq!(third, format!("{own}{MARK}10.0.0.4 db \n10.0.0.2 db\n10.0.0.55 long\n"));
        assert_eq!(first.find("10.0.0.2"), third.find("10.0.0.2"));
    }
}
