//! The rules that systemd applies to a unit as a whole, once it has read every option.

use super::{command, ignored, refused};
use crate::unit_file::BLANKS;
use crate::{Problem, UnitName, UnitOption, parse_boolean};

/// The assignments that systemd acts on, in the order of the file.
struct Settings<'a> {
    unit: &'a UnitName,
    accepted: &'a [&'a UnitOption],
}

impl<'a> Settings<'a> {
    /// The assignments to a family of options that share one list, since that was last reset.
    fn family(&self, is_member: impl Fn(&str) -> bool) -> Vec<&'a UnitOption> {
        let mut members: Vec<_> =
            self.accepted.iter().copied().filter(|o| is_member(&o.name)).collect();
        let start = members.iter().rposition(|option| option.value.is_empty());
        members.split_off(start.map_or(0, |reset| reset + 1))
    }

    fn all(&self, name: &str) -> Vec<&'a UnitOption> {
        self.family(|other| other == name)
    }

    fn last(&self, name: &str) -> Option<&'a UnitOption> {
        self.all(name).pop()
    }

    /// The option's last assignment, if that has one of the values.
    fn set_to(&self, name: &str, values: &[&str]) -> Option<&'a UnitOption> {
        self.last(name).filter(|option| values.contains(&option.value.as_str()))
    }

    fn is_on(&self, name: &str) -> bool {
        self.last(name).is_some_and(|option| parse_boolean(&option.value) == Some(true))
    }

    fn command_count(&self, name: &str) -> usize {
        self.all(name).iter().map(|option| command::read(self.unit, option).count).sum()
    }
}

/// `accepted` holds the assignments that systemd acts on.
pub(super) fn review(unit: &UnitName, accepted: &[&UnitOption]) -> Vec<Problem> {
    let settings = Settings { unit, accepted };
    let own_rules = match unit.unit_type() {
        "service" => service(&settings),
        "socket" => socket(&settings),
        "timer" => timer(&settings),
        "path" => path(&settings),
        "mount" => mount(&settings),
        "automount" => mount_point(&settings),
        "slice" => slice(unit),
        gone @ ("scope" | "busname" | "snapshot") => {
            Err(refused(format!("it loads no .{gone} unit from a file"), "use a service"))
        }
        _ => Ok(()),
    };
    let refusals = [own_rules, isolation(&settings), pam(&settings)];
    let refusals = refusals.into_iter().filter_map(Result::err);
    refusals.chain(idle_options(&settings)).chain(idle_names(&settings)).collect()
}

/// Refuses the unit at `option`, if there is one.
fn forbid(option: Option<&UnitOption>, why: &str, help: &str) -> Result<(), Problem> {
    option.map_or(Ok(()), |option| Err(refused(why, help).at(&option.span)))
}

fn require(holds: bool, why: &str, help: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(refused(why, help)) }
}

fn service(settings: &Settings) -> Result<(), Problem> {
    let starts = settings.command_count("ExecStart");
    let has_bus_name = settings.last("BusName").is_some();
    let is_oneshot = match settings.last("Type") {
        Some(given) => given.value == "oneshot",
        None => starts == 0 && !has_bus_name,
    };
    // A service may exist only for what happens when it stops, or when it has started.
    let has_action = settings.last("SuccessAction").is_some_and(|action| action.value != "none");
    let only_stops = settings.command_count("ExecStop") > 0 && settings.is_on("RemainAfterExit");
    require(
        starts > 0 || (is_oneshot && (has_action || only_stops)),
        "the service has no ExecStart=",
        "add one to [Service]; only a oneshot with ExecStop= and RemainAfterExit=yes needs none",
    )?;
    if is_oneshot {
        return oneshot(settings);
    }
    forbid(
        settings.last("ExecStart").filter(|_| starts > 1),
        "only a Type=oneshot service can have more than one ExecStart= command",
        "move the earlier ones to ExecStartPre=, or set Type=oneshot",
    )?;
    let needs_bus_name = settings.set_to("Type", &["dbus"]).filter(|_| !has_bus_name);
    forbid(needs_bus_name, "Type=dbus needs a BusName=", "add one, or use another type")
}

fn oneshot(settings: &Settings) -> Result<(), Problem> {
    forbid(
        settings.set_to("Restart", &["always", "on-success"]),
        "a Type=oneshot service cannot be restarted when it succeeds",
        "use Restart=on-failure, another Type=, or a timer",
    )?;
    forbid(
        settings.last("RestartForceExitStatus"),
        "a Type=oneshot service cannot have RestartForceExitStatus=",
        "use Restart=on-failure",
    )?;
    forbid(
        settings.set_to("ExitType", &["cgroup"]),
        "a Type=oneshot service cannot have ExitType=cgroup",
        "remove one of the two",
    )
}

fn socket(settings: &Settings) -> Result<(), Problem> {
    let listeners = settings.family(|name| name.starts_with("Listen"));
    require(
        !listeners.is_empty(),
        "the socket listens on nothing",
        "add ListenStream= to [Socket]",
    )?;
    let is_file = |listener: &UnitOption| {
        let makes_no_file = ["ListenSpecial", "ListenMessageQueue", "ListenUSBFunction"];
        listener.value.starts_with(['/', '%']) && !makes_no_file.contains(&listener.name.as_str())
    };
    let files = listeners.iter().filter(|listener| is_file(listener)).count();
    forbid(
        settings.last("Symlinks").filter(|_| files != 1),
        "Symlinks= needs exactly one socket or FIFO in the file system",
        "listen on one path, or remove Symlinks=",
    )?;
    if !settings.is_on("Accept") {
        return Ok(());
    }
    let has_connections = |option: &UnitOption| {
        matches!(option.name.as_str(), "ListenStream" | "ListenSequentialPacket")
    };
    forbid(
        listeners.into_iter().find(|listener| !has_connections(listener)),
        "Accept=yes needs a socket that has connections",
        "use ListenStream=, or remove Accept=",
    )?;
    forbid(
        settings.set_to("MaxConnections", &["0"]),
        "MaxConnections=0 lets Accept=yes accept nothing",
        "raise it",
    )?;
    forbid(
        settings.last("Service"),
        "Accept=yes cannot be used with Service=",
        &format!("remove Service=; each connection starts {}@.service", settings.unit.prefix()),
    )
}

fn timer(settings: &Settings) -> Result<(), Problem> {
    let is_time =
        |name: &str| name == "OnCalendar" || (name.starts_with("On") && name.ends_with("Sec"));
    let has_trigger = !settings.family(is_time).is_empty()
        || settings.is_on("OnClockChange")
        || settings.is_on("OnTimezoneChange");
    require(
        has_trigger,
        "the timer has no valid time",
        "add OnCalendar= or OnActiveSec= to [Timer]",
    )
}

fn path(settings: &Settings) -> Result<(), Problem> {
    let watched = settings.family(|name| name.starts_with("Path") || name == "DirectoryNotEmpty");
    require(!watched.is_empty(), "it watches no path", "add PathExists= or PathChanged= to [Path]")
}

fn mount(settings: &Settings) -> Result<(), Problem> {
    const SYSTEMDS_OWN: &str = "proc sys dev run dev-shm dev-pts run-lock sys-fs-cgroup \
        sys-kernel-security sys-fs-pstore sys-fs-bpf sys-firmware-efi-efivars proc-sys";
    mount_point(settings)?;
    let is_systemds = SYSTEMDS_OWN.split(' ').any(|name| name == settings.unit.stem());
    require(!is_systemds, "it mounts that path itself", "choose another path")?;
    require(settings.last("What").is_some(), "the mount has no What=", "add one to [Mount]")
}

fn mount_point(settings: &Settings) -> Result<(), Problem> {
    let unit = settings.unit;
    let Some(place) = settings.last("Where") else {
        let why = "with no Where=, its name must spell a path";
        return require(spells_path(unit), why, "name it as `systemd-escape --path` says");
    };
    let expected = escape_path(&place.value);
    forbid(
        Some(place).filter(|_| expected != unit.stem() && !place.value.contains('%')),
        "Where= does not match its name",
        &format!("name the file {expected}.{}", unit.unit_type()),
    )
}

fn slice(unit: &UnitName) -> Result<(), Problem> {
    let why = "a `-` in a slice's name must stand between the names of a parent and its child";
    require(spells_path(unit), why, "rename it, as in app-web.slice")
}

/// Whether the name is a path with `-` for `/`. A lone `-` is the root.
fn spells_path(unit: &UnitName) -> bool {
    unit.stem() == "-" || unit.stem().split('-').all(|part| !part.is_empty())
}

/// A path as it is spelt in a unit's name.
fn escape_path(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() {
        return "-".to_owned();
    }
    let escape = |(at, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if at > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    parts.join("/").bytes().enumerate().map(escape).collect()
}

fn names(option: &UnitOption) -> impl Iterator<Item = &str> {
    option.value.split(BLANKS).filter(|name| !name.is_empty())
}

fn isolation(settings: &Settings) -> Result<(), Problem> {
    for event in ["OnFailure", "OnSuccess"] {
        let units = settings.all(event).into_iter().flat_map(names).count();
        forbid(
            settings.set_to(&format!("{event}JobMode"), &["isolate"]).filter(|_| units > 1),
            &format!("only one {event}= unit can be isolated"),
            "name one unit, or use another job mode",
        )?;
    }
    Ok(())
}

fn pam(settings: &Settings) -> Result<(), Problem> {
    forbid(
        settings.last("PAMName").and(settings.set_to("KillMode", &["process", "none"])),
        "PAMName= needs all of the unit's processes to end with it",
        "use KillMode=control-group",
    )
}

/// Options that are valid, but that others leave with no effect.
fn idle_options(settings: &Settings) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut note = |option: Option<&UnitOption>, why: &str| {
        problems.extend(option.map(|option| {
            ignored(format!("this {}=, as {why}", option.name), "remove it").at(&option.span)
        }));
    };
    let run_limit = settings.last("RuntimeMaxSec").filter(|limit| limit.value != "infinity");
    note(settings.set_to("Type", &["oneshot"]).and(run_limit), "the service is a oneshot");
    for (option, needed) in [
        ("RuntimeRandomizedExtraSec", "RuntimeMaxSec"),
        ("USBFunctionStrings", "USBFunctionDescriptors"),
        ("USBFunctionDescriptors", "USBFunctionStrings"),
        ("RestartSteps", "RestartMaxDelaySec"),
        ("RestartMaxDelaySec", "RestartSteps"),
    ] {
        let alone =
            settings.last(option).filter(|o| o.value != "0" && settings.last(needed).is_none());
        note(alone, &format!("there is no {needed}="));
    }
    note(settings.all("Unit").get(1).copied(), "only the first counts");
    if settings.unit.unit_type() == "slice" {
        note(settings.last("Slice"), "a slice's name says what its parent is");
    }
    problems
}

/// Dependencies of the unit on itself.
fn idle_names(settings: &Settings) -> Vec<Problem> {
    const RELATIONS: &str =
        "Requires Requisite Wants BindsTo Conflicts Before After OnFailure OnSuccess PartOf Unit";
    let names_itself = |option: &UnitOption| {
        RELATIONS.split(' ').any(|relation| relation == option.name)
            && names(option).any(|name| name == "%n" || name == settings.unit.as_str())
    };
    let problem = |option: &&UnitOption| {
        let what = format!("the unit's own name in {}=", option.name);
        ignored(what, "name another unit").at(&option.span)
    };
    settings.accepted.iter().filter(|option| names_itself(option)).map(problem).collect()
}
