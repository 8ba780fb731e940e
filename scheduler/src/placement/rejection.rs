//! Why a group cannot go to a machine, as a value and in words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use fleet_model::{FailureDomain, MachineCondition, MachineId, Obstacle, Shortage, UnitName};

/// How many different causes a summary names.
const CAUSES_IN_SUMMARY: usize = 3;

/// Why one machine is not feasible for a group.
pub(super) struct Rejection<'a> {
    /// The member of the group that cannot go there.
    pub unit: &'a UnitName,
    pub cause: Cause<'a>,
}

/// A rejection for each of several machines.
pub(super) type Rejections<'a> = Vec<(&'a MachineId, Rejection<'a>)>;

/// The rule that a group would break.
pub(super) enum Cause<'a> {
    /// The machine does not suit the unit, whatever else runs on it.
    Unsuitable(Obstacle),
    /// The unit cannot run beside a regular unit that is there, or another member of its group.
    Conflict(Obstacle),
    Cordoned,
    /// The machine says that it is not doing its job.
    Condition(MachineCondition),
    /// The place is the fallback of this unit, which is moving away.
    KeptFor(&'a UnitName),
    /// The machine lacks room for what the members need together.
    NoRoom(Shortage),
    Headroom(&'a FailureDomain),
    /// The host has a unit of its own under the name. This holds the agent's words.
    NameTaken(&'a str),
    /// `OnMachineLoss=wait` binds the unit to this other machine.
    WaitsFor(&'a MachineId),
    /// The unit's data binds it to this other machine.
    DataOn(&'a MachineId),
    /// This `MachineOf=` target does not run on the machine.
    TargetElsewhere(&'a UnitName),
    /// This global would have to stop, and it has no `Yield=true`.
    WouldStopGlobal(&'a UnitName),
    /// A global would yield, but a unit on the machine needs it.
    WouldStrandFollower {
        global: &'a UnitName,
        follower: &'a UnitName,
    },
}

impl Cause<'_> {
    /// Whether the cause is about the group as a whole, so that no member should be blamed.
    fn concerns_whole_group(&self) -> bool {
        matches!(self, Self::Cordoned | Self::Condition(_) | Self::NoRoom(_) | Self::Headroom(_))
    }
}

impl fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsuitable(obstacle) | Self::Conflict(obstacle) => write!(f, "{obstacle}"),
            Self::Cordoned => f.write_str("the machine is cordoned"),
            Self::Condition(condition) => write!(f, "the machine gets no new units: {condition}"),
            Self::KeptFor(unit) => {
                write!(f, "its place is kept for {unit}, in case that cannot move")
            }
            Self::NoRoom(shortage) => write!(f, "{shortage}"),
            Self::Headroom(domain) => {
                write!(f, "it would use the headroom kept for the loss of one {domain}")
            }
            Self::NameTaken(detail) => f.write_str(detail),
            Self::WaitsFor(machine) => write!(
                f,
                "OnMachineLoss=wait keeps it with machine {} until it is moved or unloaded",
                machine.short()
            ),
            Self::DataOn(machine) => write!(f, "its data is on machine {}", machine.short()),
            Self::TargetElsewhere(target) => write!(f, "MachineOf={target} is not there"),
            Self::WouldStopGlobal(global) => {
                write!(f, "Conflicts would stop the global {global}, which does not yield")
            }
            Self::WouldStrandFollower { global, follower } => {
                write!(f, "Conflicts would stop the global {global}, which {follower} follows")
            }
        }
    }
}

impl Rejection<'_> {
    /// The rejection in words, for someone who asked about `subject`, a member of the group.
    pub fn describe(&self, subject: &UnitName) -> String {
        if self.unit == subject || self.cause.concerns_whole_group() {
            self.cause.to_string()
        } else {
            format!("for {} in its group, {}", self.unit, self.cause)
        }
    }
}

/// The commonest causes on one line, which stays short however many machines there are.
pub(super) fn summarize(subject: &UnitName, rejections: &Rejections) -> String {
    if rejections.is_empty() {
        return "no machine is alive".into();
    }
    let mut machines_by_cause = BTreeMap::<_, Vec<_>>::new();
    for (machine, rejection) in rejections {
        machines_by_cause.entry(rejection.describe(subject)).or_default().push(machine);
    }
    let mut causes: Vec<_> = machines_by_cause.into_iter().collect();
    causes.sort_by_key(|(_, machines)| Reverse(machines.len()));

    let mut parts = Vec::new();
    for (cause, machines) in causes.iter().take(CAUSES_IN_SUMMARY) {
        parts.push(match machines.as_slice() {
            [only] => format!("on {}: {cause}", only.short()),
            many => format!("on {} machines: {cause}", many.len()),
        });
    }
    if causes.len() > CAUSES_IN_SUMMARY {
        parts.push("other causes on the rest".into());
    }
    parts.join("; ")
}
