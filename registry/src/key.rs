//! Where each record lives.

use std::fmt;
use std::sync::Arc;

use fleet_model::stack::{RevisionId, StackName};
use fleet_model::{CredentialName, Fingerprint, MachineId, OperationId, TextId, UnitName};

pub(crate) const TEXTS: &str = "text/";
pub(crate) const UNITS: &str = "unit/";
pub(crate) const GLOBALS: &str = "global/";
pub(crate) const PLACEMENTS: &str = "placement/";
pub(crate) const ASSIGNMENTS: &str = "assignment/";
pub(crate) const STATUSES: &str = "status/";
pub(crate) const PRESENCES: &str = "alive/";
pub(crate) const SETTINGS: &str = "machine/";
pub(crate) const ROSTER: &str = "roster/";
pub(crate) const LOSSES: &str = "lost/";
pub(crate) const FENCES: &str = "fence/";
pub(crate) const OPERATIONS: &str = "operation/";
/// An operation's own record, beside its numbered steps.
const HEAD: &str = "head";
pub(crate) const STACKS: &str = "stack/";
pub(crate) const REVISIONS: &str = "revision/";
pub(crate) const STAGED: &str = "staged/";
/// It sorts last, so that the cluster can be read and watched without its history.
pub(crate) const EVENTS: &str = "~event/";
pub(crate) const CREDENTIALS: &str = "credential/";
pub(crate) const ENROLMENTS: &str = "enrolled/";
pub(crate) const REVOCATIONS: &str = "revoked/";
pub(crate) const CONTROLS: &str = "control/";
pub(crate) const TROUBLES: &str = "trouble/";
pub(crate) const VACANCIES: &str = "vacant/";
const POLICY: &str = "policy";
pub(crate) const IMPORTED: &str = "imported/";
const CLUSTER: &str = "cluster";
const LEADER: &str = "leader";
const UNIT_WRITES: &str = "unit-writes";
const STACK_WRITES: &str = "stack-writes";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Cluster,
    Leader,
    /// Touched by every write to a unit, so that one comparison can stand for all units.
    UnitWrites,
    Text(TextId),
    Unit(UnitName),
    Global(UnitName),
    Placement(UnitName),
    Assignment(MachineId, UnitName),
    Status(MachineId, UnitName),
    Presence(MachineId),
    Settings(MachineId),
    Roster(MachineId),
    Lost(MachineId),
    /// Keeps a second import from bringing back a unit that has since been destroyed.
    Imported(UnitName),
    Fence(UnitName),
    Policy,
    Vacancy(MachineId),
    Operation(OperationId),
    Step(OperationId, u32),
    /// Touched whenever a rollout begins or a stack goes, so that no two claim one unit.
    StackWrites,
    Stack(StackName),
    Revision(StackName, RevisionId),
    Staged(MachineId, UnitName),
    Trouble(MachineId),
    Credential(CredentialName),
    Enrolment(MachineId),
    Revocation(Fingerprint),
    Control(MachineId),
    Events(String),
}

impl Key {
    /// `None` for a key that this version does not know.
    pub fn parse(path: &str) -> Option<Self> {
        let (family, rest) = path.split_at(path.find('/').map_or(path.len(), |slash| slash + 1));
        let on_machine = |key: fn(MachineId, UnitName) -> Self| {
            let (machine, unit) = rest.split_once('/')?;
            Some(key(machine.parse().ok()?, unit.parse().ok()?))
        };
        match family {
            CLUSTER => Some(Self::Cluster),
            LEADER => Some(Self::Leader),
            UNIT_WRITES => Some(Self::UnitWrites),
            TEXTS => rest.parse().ok().map(Self::Text),
            UNITS => rest.parse().ok().map(Self::Unit),
            GLOBALS => rest.parse().ok().map(Self::Global),
            PLACEMENTS => rest.parse().ok().map(Self::Placement),
            ASSIGNMENTS => on_machine(Self::Assignment),
            STATUSES => on_machine(Self::Status),
            PRESENCES => rest.parse().ok().map(Self::Presence),
            SETTINGS => rest.parse().ok().map(Self::Settings),
            ROSTER => rest.parse().ok().map(Self::Roster),
            LOSSES => rest.parse().ok().map(Self::Lost),
            FENCES => rest.parse().ok().map(Self::Fence),
            IMPORTED => rest.parse().ok().map(Self::Imported),
            POLICY => Some(Self::Policy),
            VACANCIES => rest.parse().ok().map(Self::Vacancy),
            STACK_WRITES => Some(Self::StackWrites),
            STACKS => rest.parse().ok().map(Self::Stack),
            REVISIONS => {
                let (name, id) = rest.split_once('/')?;
                Some(Self::Revision(name.parse().ok()?, RevisionId(id.parse().ok()?)))
            }
            STAGED => on_machine(Self::Staged),
            EVENTS => Some(Self::Events(rest.into())),
            CREDENTIALS => rest.parse().ok().map(Self::Credential),
            ENROLMENTS => rest.parse().ok().map(Self::Enrolment),
            REVOCATIONS => rest.parse().ok().map(Self::Revocation),
            CONTROLS => rest.parse().ok().map(Self::Control),
            TROUBLES => rest.parse().ok().map(Self::Trouble),
            OPERATIONS => {
                let (id, part) = rest.split_once('/')?;
                let id = OperationId(id.parse().ok()?);
                Some(if part == HEAD {
                    Self::Operation(id)
                } else {
                    Self::Step(id, part.parse().ok()?)
                })
            }
            _ => None,
        }
    }

    /// Whether a mirror holds such records. The others are read when they are needed.
    pub fn is_mirrored(&self) -> bool {
        !matches!(
            self,
            Self::Leader | Self::UnitWrites | Self::StackWrites | Self::Fence(_) | Self::Events(_)
        )
    }

    pub fn unit(&self) -> Option<&UnitName> {
        match self {
            Self::Unit(name) | Self::Global(name) | Self::Placement(name) => Some(name),
            Self::Assignment(_, name) | Self::Status(_, name) | Self::Staged(_, name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str(CLUSTER),
            Self::Leader => f.write_str(LEADER),
            Self::UnitWrites => f.write_str(UNIT_WRITES),
            Self::Text(id) => write!(f, "{TEXTS}{id}"),
            Self::Unit(name) => write!(f, "{UNITS}{name}"),
            Self::Global(name) => write!(f, "{GLOBALS}{name}"),
            Self::Placement(name) => write!(f, "{PLACEMENTS}{name}"),
            Self::Assignment(machine, name) => write!(f, "{ASSIGNMENTS}{machine}/{name}"),
            Self::Status(machine, name) => write!(f, "{STATUSES}{machine}/{name}"),
            Self::Presence(machine) => write!(f, "{PRESENCES}{machine}"),
            Self::Settings(machine) => write!(f, "{SETTINGS}{machine}"),
            Self::Roster(machine) => write!(f, "{ROSTER}{machine}"),
            Self::Lost(machine) => write!(f, "{LOSSES}{machine}"),
            Self::Fence(name) => write!(f, "{FENCES}{name}"),
            Self::Policy => f.write_str(POLICY),
            Self::Vacancy(machine) => write!(f, "{VACANCIES}{machine}"),
            Self::Operation(id) => write!(f, "{OPERATIONS}{id}/{HEAD}"),
            Self::Step(id, index) => write!(f, "{OPERATIONS}{id}/{index}"),
            Self::StackWrites => f.write_str(STACK_WRITES),
            Self::Stack(name) => write!(f, "{STACKS}{name}"),
            Self::Revision(name, id) => write!(f, "{REVISIONS}{name}/{id}"),
            Self::Staged(machine, name) => write!(f, "{STAGED}{machine}/{name}"),
            Self::Events(id) => write!(f, "{EVENTS}{id}"),
            Self::Credential(name) => write!(f, "{CREDENTIALS}{name}"),
            Self::Enrolment(machine) => write!(f, "{ENROLMENTS}{machine}"),
            Self::Revocation(subject) => write!(f, "{REVOCATIONS}{subject}"),
            Self::Control(machine) => write!(f, "{CONTROLS}{machine}"),
            Self::Trouble(machine) => write!(f, "{TROUBLES}{machine}"),
            Self::Imported(name) => write!(f, "{IMPORTED}{name}"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Selection {
    One(Key),
    Under(String),
    AllButEvents,
}

impl Selection {
    pub fn operation(id: OperationId) -> Self {
        Self::Under(format!("{OPERATIONS}{id}/"))
    }
}

/// The keys from `start` up to `end`. With an empty `end`, `start` alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Range {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct Keyspace {
    prefix: Arc<str>,
}

impl Keyspace {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: format!("{}/", prefix.trim_end_matches('/')).into() }
    }

    pub fn of(&self, key: &Key) -> Vec<u8> {
        format!("{}{key}", self.prefix).into_bytes()
    }

    pub fn parse(&self, key: &[u8]) -> Option<Key> {
        Key::parse(str::from_utf8(key).ok()?.strip_prefix(&*self.prefix)?)
    }

    /// The rest of a range, in pieces. Each says whether all its records are small.
    pub fn pieces(&self, Range { mut start, end }: Range) -> Vec<(Range, bool)> {
        let mut pieces = Vec::new();
        for folder in [ASSIGNMENTS, PLACEMENTS, STATUSES, UNITS] {
            let small = self.range(&Selection::Under(folder.into()));
            for (cut, is_small) in [(small.start, false), (small.end, true)] {
                if let cut = cut.min(end.clone())
                    && start < cut
                {
                    pieces.push((
                        Range { start: std::mem::replace(&mut start, cut.clone()), end: cut },
                        is_small,
                    ));
                }
            }
        }
        pieces.extend((start < end).then_some((Range { start, end }, false)));
        pieces
    }

    pub fn range(&self, selection: &Selection) -> Range {
        match selection {
            Selection::One(key) => Range { start: self.of(key), end: Vec::new() },
            Selection::AllButEvents => Range {
                start: self.prefix.as_bytes().into(),
                end: self.range(&Selection::Under(EVENTS.into())).start,
            },
            Selection::Under(folder) => {
                let start = format!("{}{folder}", self.prefix);
                // `0` is the byte after `/`.
                let end = format!("{}0", start.strip_suffix('/').unwrap_or(&start));
                Range { start: start.into_bytes(), end: end.into_bytes() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_keep_their_spelling() {
        let keys = Keyspace::new("/fleet");
        let text = format!("text/{}", "ab".repeat(32));
        for path in [
            "cluster",
            "leader",
            "unit-writes",
            &text,
            "unit/web@1.service",
            "global/log.service",
            "placement/web@1.service",
            "assignment/m1/web@1.service",
            "status/m1/web@1.service",
            "alive/m1",
            "machine/m1",
            "roster/m1",
            "lost/m1",
            "fence/db.service",
            "imported/web@1.service",
            "policy",
            "vacant/m1",
            "operation/7/head",
            "operation/7/0",
            "stack-writes",
            "stack/db",
            "stack/web@.service",
            "revision/db/3",
            "staged/m1/log.service",
            "trouble/m1",
            "credential/ann@example.org",
            "enrolled/m1",
            "control/m1",
            "~event/0005",
        ] {
            let stored = format!("/fleet/{path}").into_bytes();
            assert_eq!(keys.of(&keys.parse(&stored).unwrap()), stored);
        }
        assert_eq!(keys.parse(b"/fleet/rollout/db"), None);
        assert_eq!(keys.parse(b"/fleet2/cluster"), None);
    }

    #[test]
    fn the_pieces_of_a_range_cover_it_and_only_folders_of_small_records_count_as_small() {
        let pieces = |start: &str, end: &str| {
            let pieces = Keyspace::new("").pieces(Range { start: start.into(), end: end.into() });
            let show = |(Range { start, end }, is_small): (Range, bool)| {
                let [start, end] = [start, end].map(|key| String::from_utf8(key).unwrap());
                format!("{start}..{end}{}", if is_small { " small" } else { "" })
            };
            pieces.into_iter().map(show).collect::<Vec<_>>()
        };
        assert_eq!(
            pieces("/status/m1/a", "0"),
            [
                "/status/m1/a../status0 small",
                "/status0../unit/",
                "/unit/../unit0 small",
                "/unit0..0"
            ]
        );
        assert_eq!(pieces("/status/m1/a", "/status/m10"), ["/status/m1/a../status/m10 small"]);
        assert_eq!(pieces("/revision/a/1", "/revision/a0"), ["/revision/a/1../revision/a0"]);
    }
}
