//! What a revision would do to each unit, as `diff` and `apply --dry-run` show it.

use anstyle::AnsiColor;
use fleet_client::plan::{FileDiff, InputDiffs, Plan, text_diff};
use fleet_model::stack::{Change, Group};
use serde_json::{Value, json};

use super::safe_text::SafeText;
use super::write::{print, say};

/// Prints each group's units and diffs, the summary, and then the same for each child.
pub(crate) fn print_plan(plan: &Plan) {
    for change in &plan.variables {
        say!("Variable {change}");
    }
    for group in &plan.revision.groups {
        print_group(plan, group);
    }
    say!("{}: {}", plan.name, plan.summary());
    for child in &plan.children {
        say!("\nChild {}", child.name);
        print_plan(child);
    }
}

/// The same as JSON.
pub(crate) fn plan_json(plan: &Plan) -> Value {
    let mut units = Vec::new();
    let mut memo = InputDiffs::default();
    for group in &plan.revision.groups {
        for change in group.changes() {
            let mut unit = json!({
                "group": group.name,
                "name": change.name,
                "action": plan.action(change).label(),
                "diff": text_diff(change),
            });
            let inputs = memo.of(change, &plan.files);
            if !inputs.is_empty() {
                unit["inputs"] = inputs.iter().map(|it| (&it.name, it.diff.as_str())).collect();
            }
            units.push(unit);
        }
    }
    json!({
        "name": plan.name.as_str(),
        "vars": plan.revision.vars,
        "units": units,
        "children": plan.children.iter().map(plan_json).collect::<Value>(),
    })
}

fn print_group(plan: &Plan, group: &Group) {
    say!("Group {}", group.name);
    for change in group.changes() {
        say!("  {:<10}{}{}", plan.action(change).label(), change.name, state_change(change));
    }
    for FileDiff { title, diff } in plan.diffs(group) {
        say!("\n--- {title} (stored)\n+++ {title} (new)");
        print(coloured(&diff));
    }
    say!("");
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
