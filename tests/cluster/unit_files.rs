//! A unit file means to fleetd what it means to systemd.

use std::collections::BTreeMap;
use std::fs;

use fleet_model::UnitFile;

use crate::harness::{Cluster, assert_has};

/// Options that hold any text, and that `systemctl show` prints as they are.
const TEXT_OPTIONS: [(&str, &str); 4] = [
    ("Service", "SyslogIdentifier"),
    ("Service", "UtmpIdentifier"),
    ("Service", "PAMName"),
    ("Unit", "Description"),
];
/// Release 1 read the last line as part of the comment, and systemd does not.
pub const COMMENTED_OUT: &str =
    "[Service]\nExecStart=/bin/sleep infinity\n#Environment=OLD=1 \\\nUser=nobody\n";

fn random_file(random: &mut fastrand::Rng) -> String {
    let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let mut text = pick(&["", "", "\u{feff}", "\u{feff}# a \\\n", "# a\n", "a=b \\\n"]).to_owned();
    text += "[Service]\n";
    for _ in 0..8 {
        let name = pick(&TEXT_OPTIONS.map(|(_, name)| name));
        text += pick(&["", "", "", "", " ", "\t", "\u{a0}", "\u{feff}", "\x0c"]);
        text += &match pick(&["option", "option", "option", "option", "comment", "other"]) {
            "option" => {
                let value = pick(&["", "a", "b c", "é", "\"q\"", "# d", "e=f", "g\\h", "[i]"]);
                format!("{name}{}{value}", pick(&["=", "=", " = ", "\\\n="]))
            }
            "comment" => format!("{}{name}=commented", pick(&["#", ";", "# "])),
            _ => pick(&["", "", "[Unit]", "[Service]", "[X-Other]", "word"]).to_owned(),
        };
        text += pick(&["", "", "", "", "\\", " \\", " \\", "\\\\", "\\\\\\", "\u{a0}"]);
        text += pick(&["\n", "\n", "\n", "\n", "\n", "\r\n", "\r\n", " \n", "\t\r\n", "\r\r\n"]);
    }
    text + pick(&["", "", "PAMName=last", "PAMName=last\\"])
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_parser_reads_random_files_as_systemd_does() {
    const FILES: usize = 600;
    let seed = std::env::var("PARSER_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let parsed = std::iter::repeat_with(|| UnitFile::parse(random_file(&mut random)));
    let names = (0..FILES).map(|number| format!("random{number}.service"));
    let files: BTreeMap<_, _> = names.zip(parsed.filter_map(Result::ok)).collect();

    let c = Cluster::boot(&[""]);
    for (name, file) in &files {
        c.host(1).write(&format!("/etc/systemd/system/{name}"), file.installed_text()).unwrap();
    }
    let properties = TEXT_OPTIONS.map(|(_, name)| name).join(",");
    let show = format!("systemctl show --all --property Id,LoadState,{properties} random*");
    let shown = c.on(1, &format!("cd /etc/systemd/system && {show}"));
    let mut compared = 0;
    for block in shown.split("\n\n") {
        let actual: BTreeMap<_, _> = block.lines().filter_map(|l| l.split_once('=')).collect();
        let file = &files[actual["Id"]];
        let text = file.text();
        if actual["LoadState"] == "error" {
            let checked = fleet_model::check(&actual["Id"].parse().unwrap(), text);
            assert!(checked.spec.is_none(), "seed {seed}: systemd cannot read {text:?}");
            continue;
        }
        for (section, name) in TEXT_OPTIONS {
            let ours = file.options().iter().rfind(|o| o.section == section && o.name == name);
            let ours = ours.map_or("", |option| &option.value);
            // A unit with no description shows its name.
            let theirs = if actual[name] == actual["Id"] { "" } else { actual[name] };
            assert_eq!(ours, theirs, "seed {seed}: {name}= in {text:?}");
        }
        compared += 1;
    }
    assert!(compared > FILES * 3 / 4, "only {compared} files were compared");
}

/// The user that the unit's process on host 1 runs as.
pub fn user_of(c: &Cluster, unit: &str) -> String {
    let process = fs::metadata(format!("/proc/{}", c.pid(1, unit).unwrap())).unwrap();
    let user = std::os::unix::fs::MetadataExt::uid(&process);
    if user == 0 { "root" } else { "nobody" }.to_owned()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn systemd_gets_the_submitted_bytes_and_a_restarted_daemon_knows_them() {
    let c = Cluster::boot(&[""]);
    let continued = "\u{feff}[Service]\r\nExecStart=/bin/sleep \\\r\n# For ever.\r\n  infinity\r\n";
    c.file("commented", COMMENTED_OUT);
    c.file("continued", continued);
    c.file("padded", "[Service]\nExecStart=/bin/sleep \\ \n  infinity\n");
    c.ctl("start commented continued padded");
    assert_eq!(user_of(&c, "commented"), "nobody");
    assert_eq!(c.on(1, "cat /run/fleet/units/commented.service"), COMMENTED_OUT);
    assert_eq!(c.on(1, "cat /run/fleet/units/continued.service"), continued);

    let before = c.workloads();
    assert_eq!(before.len(), 3);
    c.on(1, "systemctl restart fleet");
    c.host(1).await_registration().unwrap();
    c.sync();
    assert_eq!(c.workloads(), before);

    c.ctl("backup saved");
    assert_has(&c.shared_text("saved"), "\"systemdReading\":true");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn what_systemd_would_object_to_is_shown_and_still_stored() {
    let c = Cluster::boot(&[""]);
    c.file("web@", "[Service]\nExecStrat=/bin/true\n");
    let submitted = c.try_ctl("submit web@1 web@2");
    assert_eq!(submitted.code, Some(0));
    assert_eq!(submitted.stderr.matches("did you mean ExecStart=?").count(), 1, "{submitted:?}");
    assert_has(&submitted.stderr, "warning: systemd would refuse this unit");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_instance_with_an_escape_in_its_name_keeps_its_constraints() {
    let c = Cluster::boot(&["", ""]);
    c.unit("primary@", "MachineID=11111111");
    c.unit("replica@", "Conflicts=primary@%i.service\nHealthCheck=exec:test -e /shared/%i");
    c.unit("ballast@", "MachineID=22222222");
    c.share(r"my\x2dshop", "").unwrap();
    c.ctl(r"start primary@my\x2dshop ballast@1 ballast@2 ballast@3");
    c.ctl(r"start replica@my\x2dshop");
    assert_eq!(c.hosts_of(r"replica@my\x2dshop"), [2]);
    assert_has(&c.ctl(r"explain replica@my\x2dshop"), r"primary@my\x2dshop.service");
}
