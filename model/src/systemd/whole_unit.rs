//! The rules that systemd applies to a unit as a whole, once it has read every option.

use super::command;
use super::messages::{ignored, refused};
use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::words::{BLANKS, parse_boolean};
use crate::unit_file::option::UnitOption;

/// The assignments that systemd acts on, in the order of the file.
struct Accepted<'a> {
    unit: &'a UnitName,
    assignments: &'a [&'a UnitOption],
}

impl<'a> Accepted<'a> {
    /// The assignments to several options that share one list, since that was last reset.
    fn shared_list(&self, is_member: impl Fn(&str) -> bool) -> Vec<&'a UnitOption> {
        let mut members = Vec::new();
        for &option in self.assignments.iter().filter(|option| is_member(&option.name)) {
            if option.value.is_empty() {
                members.clear();
            } else {
                members.push(option);
            }
        }
        members
    }

    /// The assignments to one option, since it was last reset.
    fn all(&self, name: &str) -> Vec<&'a UnitOption> {
        self.shared_list(|other| other == name)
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

/// The problems of a unit as a whole. `accepted` holds the assignments that systemd acts on.
pub(super) fn review(unit: &UnitName, accepted: &[&UnitOption]) -> Vec<Problem> {
    let options = Accepted { unit, assignments: accepted };
    let own_rules = match unit.unit_type() {
        "service" => service(&options),
        "socket" => socket(&options),
        "timer" => timer(&options),
        "path" => path(&options),
        "mount" => mount(&options),
        "automount" => mount_point(&options),
        "slice" => slice(unit),
        unloadable @ ("scope" | "busname" | "snapshot") => {
            Err(refused(format!("it loads no .{unloadable} unit from a file"), "use a service"))
        }
        _ => Ok(()),
    };
    let mut problems = Vec::new();
    for outcome in [own_rules, isolation(&options), pam(&options)] {
        if let Err(refusal) = outcome {
            problems.push(refusal);
        }
    }
    problems.extend(ineffective_options(&options));
    problems.extend(self_references(&options));
    problems
}

/// Refuses the unit at `option`, if there is one.
fn forbid(option: Option<&UnitOption>, why: &str, help: &str) -> Result<(), Problem> {
    match option {
        Some(option) => Err(refused(why, help).at(&option.span)),
        None => Ok(()),
    }
}

/// Refuses the unit as a whole, unless the condition holds.
fn require(holds: bool, why: &str, help: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(refused(why, help)) }
}

fn service(options: &Accepted) -> Result<(), Problem> {
    let starts = options.command_count("ExecStart");
    let has_bus_name = options.last("BusName").is_some();
    let is_oneshot = match options.last("Type") {
        Some(given) => given.value == "oneshot",
        None => starts == 0 && !has_bus_name,
    };
    // A service may exist only for what happens when it stops, or when it has started.
    let has_action = options.last("SuccessAction").is_some_and(|action| action.value != "none");
    let only_stops = options.command_count("ExecStop") > 0 && options.is_on("RemainAfterExit");
    require(
        starts > 0 || (is_oneshot && (has_action || only_stops)),
        "the service has no ExecStart=",
        "add one to [Service]; only a oneshot with ExecStop= and RemainAfterExit=yes needs none",
    )?;
    if is_oneshot {
        return oneshot(options);
    }
    if starts > 1 {
        forbid(
            options.last("ExecStart"),
            "only a Type=oneshot service can have more than one ExecStart= command",
            "move the earlier ones to ExecStartPre=, or set Type=oneshot",
        )?;
    }
    if !has_bus_name {
        let dbus_type = options.set_to("Type", &["dbus"]);
        forbid(dbus_type, "Type=dbus needs a BusName=", "add one, or use another type")?;
    }
    Ok(())
}

fn oneshot(options: &Accepted) -> Result<(), Problem> {
    forbid(
        options.set_to("Restart", &["always", "on-success"]),
        "a Type=oneshot service cannot be restarted when it succeeds",
        "use Restart=on-failure, another Type=, or a timer",
    )?;
    forbid(
        options.last("RestartForceExitStatus"),
        "a Type=oneshot service cannot have RestartForceExitStatus=",
        "use Restart=on-failure",
    )?;
    forbid(
        options.set_to("ExitType", &["cgroup"]),
        "a Type=oneshot service cannot have ExitType=cgroup",
        "remove one of the two",
    )
}

fn socket(options: &Accepted) -> Result<(), Problem> {
    let listeners = options.shared_list(|name| name.starts_with("Listen"));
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
    if files != 1 {
        forbid(
            options.last("Symlinks"),
            "Symlinks= needs exactly one socket or FIFO in the file system",
            "listen on one path, or remove Symlinks=",
        )?;
    }
    if options.is_on("Accept") {
        accepting_socket(options, listeners)?;
    }
    Ok(())
}

/// The further rules for a socket with `Accept=yes`.
fn accepting_socket(options: &Accepted, listeners: Vec<&UnitOption>) -> Result<(), Problem> {
    let has_connections = |option: &UnitOption| {
        matches!(option.name.as_str(), "ListenStream" | "ListenSequentialPacket")
    };
    forbid(
        listeners.into_iter().find(|listener| !has_connections(listener)),
        "Accept=yes needs a socket that has connections",
        "use ListenStream=, or remove Accept=",
    )?;
    forbid(
        options.set_to("MaxConnections", &["0"]),
        "MaxConnections=0 lets Accept=yes accept nothing",
        "raise it",
    )?;
    forbid(
        options.last("Service"),
        "Accept=yes cannot be used with Service=",
        &format!("remove Service=; each connection starts {}@.service", options.unit.prefix()),
    )
}

fn timer(options: &Accepted) -> Result<(), Problem> {
    let is_time =
        |name: &str| name == "OnCalendar" || (name.starts_with("On") && name.ends_with("Sec"));
    let has_trigger = !options.shared_list(is_time).is_empty()
        || options.is_on("OnClockChange")
        || options.is_on("OnTimezoneChange");
    require(
        has_trigger,
        "the timer has no valid time",
        "add OnCalendar= or OnActiveSec= to [Timer]",
    )
}

fn path(options: &Accepted) -> Result<(), Problem> {
    let watched =
        options.shared_list(|name| name.starts_with("Path") || name == "DirectoryNotEmpty");
    require(!watched.is_empty(), "it watches no path", "add PathExists= or PathChanged= to [Path]")
}

fn mount(options: &Accepted) -> Result<(), Problem> {
    const API_FILE_SYSTEMS: &str = "proc sys dev run dev-shm dev-pts run-lock sys-fs-cgroup \
        sys-kernel-security sys-fs-pstore sys-fs-bpf sys-firmware-efi-efivars proc-sys";
    mount_point(options)?;
    let is_mounted_by_systemd = API_FILE_SYSTEMS.split(' ').any(|name| name == options.unit.stem());
    require(!is_mounted_by_systemd, "it mounts that path itself", "choose another path")?;
    require(options.last("What").is_some(), "the mount has no What=", "add one to [Mount]")
}

/// A mount or an automount must be named after its path.
fn mount_point(options: &Accepted) -> Result<(), Problem> {
    let unit = options.unit;
    let Some(path) = options.last("Where") else {
        let why = "with no Where=, its name must spell a path";
        return require(spells_path(unit), why, "name it as `systemd-escape --path` says");
    };
    let expected = escape_path(&path.value);
    // What a specifier comes to is known only on the host.
    if expected == unit.stem() || path.value.contains('%') {
        return Ok(());
    }
    let help = format!("name the file {expected}.{}", unit.unit_type());
    Err(refused("Where= does not match its name", help).at(&path.span))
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
    let mut escaped = String::new();
    for (at, byte) in parts.join("/").bytes().enumerate() {
        match byte {
            b'/' => escaped.push('-'),
            b'.' if at > 0 => escaped.push('.'),
            _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => escaped.push(byte.into()),
            _ => escaped.push_str(&format!("\\x{byte:02x}")),
        }
    }
    escaped
}

fn names(option: &UnitOption) -> impl Iterator<Item = &str> {
    option.value.split(BLANKS).filter(|name| !name.is_empty())
}

fn isolation(options: &Accepted) -> Result<(), Problem> {
    for event in ["OnFailure", "OnSuccess"] {
        let units = options.all(event).into_iter().flat_map(names).count();
        if units > 1 {
            forbid(
                options.set_to(&format!("{event}JobMode"), &["isolate"]),
                &format!("only one {event}= unit can be isolated"),
                "name one unit, or use another job mode",
            )?;
        }
    }
    Ok(())
}

fn pam(options: &Accepted) -> Result<(), Problem> {
    if options.last("PAMName").is_none() {
        return Ok(());
    }
    forbid(
        options.set_to("KillMode", &["process", "none"]),
        "PAMName= needs all of the unit's processes to end with it",
        "use KillMode=control-group",
    )
}

/// Warns of options that are valid, but that others leave with no effect.
fn ineffective_options(options: &Accepted) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut warn = |option: &UnitOption, why: &str| {
        problems.push(
            ignored(format!("this {}=, as {why}", option.name), "remove it").at(&option.span),
        );
    };
    if let Some(limit) = options.last("RuntimeMaxSec")
        && limit.value != "infinity"
        && options.set_to("Type", &["oneshot"]).is_some()
    {
        warn(limit, "the service is a oneshot");
    }
    for (name, needed) in [
        ("RuntimeRandomizedExtraSec", "RuntimeMaxSec"),
        ("USBFunctionStrings", "USBFunctionDescriptors"),
        ("USBFunctionDescriptors", "USBFunctionStrings"),
        ("RestartSteps", "RestartMaxDelaySec"),
        ("RestartMaxDelaySec", "RestartSteps"),
    ] {
        if let Some(option) = options.last(name)
            && option.value != "0"
            && options.last(needed).is_none()
        {
            warn(option, &format!("there is no {needed}="));
        }
    }
    if let Some(second) = options.all("Unit").get(1) {
        warn(second, "only the first counts");
    }
    if options.unit.unit_type() == "slice"
        && let Some(parent) = options.last("Slice")
    {
        warn(parent, "a slice's name says what its parent is");
    }
    problems
}

/// Warns of each dependency of the unit on itself.
fn self_references(options: &Accepted) -> Vec<Problem> {
    const RELATIONS: &str =
        "Requires Requisite Wants BindsTo Conflicts Before After OnFailure OnSuccess PartOf Unit";
    let is_own_name = |name: &str| name == "%n" || name == options.unit.as_str();
    let mut problems = Vec::new();
    for option in options.assignments {
        let is_relation = RELATIONS.split(' ').any(|relation| relation == option.name);
        if is_relation && names(option).any(is_own_name) {
            let what = format!("the unit's own name in {}=", option.name);
            problems.push(ignored(what, "name another unit").at(&option.span));
        }
    }
    problems
}
