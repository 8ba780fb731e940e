//! A revision's action on each unit, and the diffs of their files.

use std::collections::BTreeMap;

use fleet_model::FileContents;
use fleet_model::stack::{Change, Group, Revision, StackName};
use fleet_proto::v1::RollResponse;
use similar::TextDiff;

use super::input_diff::InputDiffs;
use crate::error::Error;

/// How a unit file, or one of its files or secrets, differs.
#[derive(PartialEq, Eq)]
pub struct FileDiff {
    pub title: String,
    pub diff: String,
}

/// A revision that fleetd has worked out, with all that bears on what it would do.
pub struct Plan {
    pub name: StackName,
    pub revision: Revision,
    /// The units that rollouts skip.
    pub ignored: Vec<String>,
    /// The units that an earlier rollout changed, and did not see ready.
    pub unfinished: Vec<String>,
    /// Whether units are restarted though they do not change.
    pub restarts: bool,
    /// A line for each variable that changes.
    pub variables: Vec<String>,
    /// The descendants that would roll in turn.
    pub children: Vec<Plan>,
    /// The old and the new contents of the files that change.
    pub files: FileContents,
}

/// What happens to one unit. The summary counts them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Change,
    Restart,
    Remove,
    /// An earlier rollout changed it, and did not see it ready.
    Verify,
    /// Only comments or layout differ.
    Refresh,
    Ignore,
    Keep,
}

impl Action {
    /// The word that goes before a unit's name.
    pub fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Change => "change",
            Self::Restart => "restart",
            Self::Remove => "remove",
            Self::Verify => "verify",
            Self::Refresh => "refresh",
            Self::Ignore => "ignored",
            Self::Keep => "unchanged",
        }
    }

    /// Its part of the summary, as in "3 to create".
    fn counted(self, count: usize) -> String {
        match self {
            Self::Ignore | Self::Keep => format!("{count} {}", self.label()),
            Self::Refresh => format!("{count} to refresh without a restart"),
            _ => format!("{count} to {}", self.label()),
        }
    }
}

impl Plan {
    /// A plan of which only the revision is known, as a child's is.
    pub fn new(name: StackName, revision: Revision, files: FileContents) -> Self {
        Self {
            name,
            revision,
            ignored: Vec::new(),
            unfinished: Vec::new(),
            restarts: false,
            variables: Vec::new(),
            children: Vec::new(),
            files,
        }
    }

    /// The plan in fleetd's answer to a request for a rollout.
    pub fn decode(response: RollResponse) -> Result<Self, Error> {
        let name = response.name.parse()?;
        let revision = response.revision.unwrap_or_default().try_into()?;
        let files: FileContents = response.file_contents.into_iter().collect();
        let mut children = Vec::new();
        for (child, revision) in response.children {
            children.push(Self::new(child.parse()?, revision.try_into()?, files.clone()));
        }
        Ok(Self {
            ignored: response.ignored,
            unfinished: response.unfinished,
            variables: response.variables,
            children,
            ..Self::new(name, revision, files)
        })
    }

    /// How many units each action has, as in "1 to create, 2 unchanged".
    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<Action, usize>::new();
        for change in self.revision.changes() {
            *counts.entry(self.action(change)).or_default() += 1;
        }
        if counts.is_empty() {
            return "no units".into();
        }
        let parts: Vec<_> = counts.iter().map(|(action, count)| action.counted(*count)).collect();
        parts.join(", ")
    }

    /// What happens to one unit.
    pub fn action(&self, change: &Change) -> Action {
        let is_among = |names: &[String]| names.iter().any(|name| name == change.name.as_str());
        if is_among(&self.ignored) {
            Action::Ignore
        } else if change.after.is_none() {
            Action::Remove
        } else if change.before.is_none() {
            Action::Create
        } else if change.has_effect() {
            Action::Change
        } else if self.restarts {
            Action::Restart
        } else if is_among(&self.unfinished) {
            Action::Verify
        } else if change.before != change.after {
            Action::Refresh
        } else {
            Action::Keep
        }
    }

    /// The diffs of a group. Instances of a template differ alike, so that is given once.
    pub fn diffs(&self, group: &Group) -> Vec<FileDiff> {
        let mut diffs = Vec::new();
        let mut memo = InputDiffs::default();
        for change in group.changes().filter(|change| self.action(change) != Action::Ignore) {
            let unit = StackName::of(&change.name);
            let of_text = text_diff(change).map(|diff| FileDiff { title: unit.to_string(), diff });
            let of_inputs = memo.of(change, &self.files).iter().map(|input| FileDiff {
                title: format!("{} of {unit}", input.name),
                diff: input.diff.clone(),
            });
            for diff in of_text.into_iter().chain(of_inputs) {
                if !diffs.contains(&diff) {
                    diffs.push(diff);
                }
            }
        }
        diffs
    }
}

/// A unified diff, if the unit exists before and after and its text differs.
pub fn text_diff(change: &Change) -> Option<String> {
    let old = change.before.as_ref()?.file.installed_text();
    let new = change.after.as_ref()?.file.installed_text();
    if old == new {
        return None;
    }
    Some(TextDiff::from_lines(old, new).unified_diff().to_string())
}
