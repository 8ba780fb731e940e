//! What a revision would do to each unit, as `diff` and `apply --dry-run` show it.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use fleet_model::FileContents;
use fleet_model::stack::{Change, Group, Revision, StackName};
use serde_json::{Value, json};
use similar::TextDiff;

use super::input_diff::InputDiffs;
use super::safe_text::SafeText;
use super::write::{print, say};

/// A revision that fleetd has worked out, with all that bears on what it would do.
pub(crate) struct Plan {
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
enum Action {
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
    fn label(self) -> &'static str {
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

    /// Prints each group's units and diffs, the summary, and then the same for each child.
    pub fn print(&self) {
        for change in &self.variables {
            say!("Variable {change}");
        }
        for group in &self.revision.groups {
            self.print_group(group);
        }
        say!("{}: {}", self.name, self.summary());
        for child in &self.children {
            say!("\nChild {}", child.name);
            child.print();
        }
    }

    /// The same as JSON.
    pub fn json(&self) -> Value {
        let mut units = Vec::new();
        let mut memo = InputDiffs::default();
        for group in &self.revision.groups {
            for change in group.changes() {
                let mut unit = json!({
                    "group": group.name,
                    "name": change.name,
                    "action": self.action(change).label(),
                    "diff": text_diff(change),
                });
                let inputs = memo.of(change, &self.files);
                if !inputs.is_empty() {
                    unit["inputs"] = inputs.iter().map(|it| (&it.name, it.diff.as_str())).collect();
                }
                units.push(unit);
            }
        }
        json!({
            "name": self.name.as_str(),
            "vars": self.revision.vars,
            "units": units,
            "children": self.children.iter().map(Self::json).collect::<Value>(),
        })
    }

    fn action(&self, change: &Change) -> Action {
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

    fn print_group(&self, group: &Group) {
        say!("Group {}", group.name);
        let mut diffs = Vec::new();
        let mut memo = InputDiffs::default();
        for change in group.changes() {
            let action = self.action(change);
            say!("  {:<10}{}{}", action.label(), change.name, state_change(change));
            if action == Action::Ignore {
                continue;
            }
            let unit = StackName::of(&change.name);
            let of_text = text_diff(change).map(|diff| (unit.to_string(), diff));
            let inputs = memo.of(change, &self.files).iter();
            let of_inputs = inputs.map(|it| (format!("{} of {unit}", it.name), it.diff.clone()));
            // Instances of a template differ alike, so that is shown once.
            for file_and_diff in of_text.into_iter().chain(of_inputs) {
                if !diffs.contains(&file_and_diff) {
                    diffs.push(file_and_diff);
                }
            }
        }
        for (file, diff) in diffs {
            say!("\n--- {file} (stored)\n+++ {file} (new)");
            print(coloured(&diff));
        }
        say!("");
    }
}

/// Words such as " (loaded to launched)", or none if the desired state stays.
fn state_change(change: &Change) -> String {
    match (&change.before, &change.after) {
        (Some(old), Some(new)) if old.state != new.state => {
            format!(" ({} to {})", old.state, new.state)
        }
        _ => String::new(),
    }
}

/// A unified diff, if the unit exists before and after and its text differs.
fn text_diff(change: &Change) -> Option<String> {
    let old = change.before.as_ref()?.file.installed_text();
    let new = change.after.as_ref()?.file.installed_text();
    if old == new {
        return None;
    }
    Some(TextDiff::from_lines(old, new).unified_diff().to_string())
}

fn coloured(diff: &str) -> SafeText {
    let mut text = SafeText::default();
    for line in diff.lines() {
        match line.chars().next() {
            Some('+') => text.push_coloured(line, AnsiColor::Green),
            Some('-') => text.push_coloured(line, AnsiColor::Red),
            _ => text.push(line),
        }
        text.push("\n");
    }
    text
}
