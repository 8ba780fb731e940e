//! A rollout as it goes: a line for each thing that has changed, and bars on a terminal.

use std::collections::BTreeMap;

use fleet_model::stack::{Catalog, Rollout, StackName, Stacks, State, UpdatePhase, ZoneProgress};
use tokio::time::Instant;

use super::format::non_empty;
use super::rollouts::{activity, state_sentence, title};
use super::spinner::Spinner;
use super::stream::Stream;
use super::write::{complain, print_line};

const WAITING_FOR_LEADER: &str = "waiting for the leader";

/// The rollout that `followed` is an earlier state of, if the stack still remembers it.
pub(crate) fn find_rollout<'a>(
    stacks: &'a Stacks,
    name: &StackName,
    followed: &Rollout,
) -> Option<&'a Rollout> {
    stacks.get(name)?.rollouts().find(|rollout| rollout.nonce == followed.nonce)
}

/// The rollout as it was before it had done anything.
pub(crate) fn initial_state(rollout: &Rollout) -> Rollout {
    Rollout::new(rollout.revision, rollout.purpose, rollout.nonce, rollout.created)
}

/// Prints what has changed from one listing to the next, in a rollout and in its descendants'.
pub(crate) struct ProgressPrinter<'a> {
    name: &'a StackName,
    followed: &'a Rollout,
    /// Where progress goes. That is standard error if standard output is kept for JSON.
    stream: Stream,
    /// Each rollout as it was last printed. There is none before the first listing.
    printed: Option<BTreeMap<StackName, Rollout>>,
    obstacle: Option<Obstacle>,
    /// It shows the bars, and what is being waited for.
    pub spinner: Spinner,
}

/// What a rollout is waiting for.
struct Obstacle {
    text: String,
    is_printed: bool,
    /// When the wait began, or was last printed. A download's text changes all the while.
    since: Instant,
}

/// A line of output.
enum Line {
    Progress(String),
    /// An error or a warning, which always goes to standard error.
    Problem(String),
}

impl<'a> ProgressPrinter<'a> {
    /// Only what happens after the state `followed` will be printed.
    pub fn new(name: &'a StackName, followed: &'a Rollout, stream: Stream) -> Self {
        Self { name, followed, stream, printed: None, obstacle: None, spinner: Spinner::start() }
    }

    /// Takes in the next listing of the stack and its relatives.
    pub fn update(&mut self, stacks: &Stacks) {
        let mut rollouts = Vec::new();
        if let Some(rollout) = find_rollout(stacks, self.name, self.followed) {
            rollouts.push((self.name, rollout));
        }
        for (name, stack) in Catalog::descendants(stacks, self.name) {
            rollouts.push((name, &stack.rollout));
        }

        for line in self.new_lines(stacks, &rollouts) {
            match line {
                Line::Progress(text) => print_line(self.stream, format_args!("{text}")),
                Line::Problem(text) => complain!("{text}"),
            }
        }

        let live = rollouts.iter().rev().find(|(_, rollout)| rollout.state.is_live());
        self.note_obstacle(live.and_then(|(_, rollout)| rollout.obstacle.as_deref()));
        match live {
            Some((name, rollout)) => {
                self.spinner.set_lines_above(&bars(rollout));
                self.spinner.set_message(&format!("{name}: {}", waiting_for(rollout)));
            }
            None => {
                self.spinner.set_lines_above("");
                self.spinner.set_message(WAITING_FOR_LEADER);
            }
        }
    }

    /// Whether the rollout waits for something that has not been printed.
    pub fn has_unprinted_obstacle(&self) -> bool {
        self.obstacle.as_ref().is_some_and(|obstacle| !obstacle.is_printed)
    }

    /// Since when the rollout has been waiting with nothing printed of that.
    pub fn obstacle_since(&self) -> Instant {
        self.obstacle.as_ref().map_or_else(Instant::now, |obstacle| obstacle.since)
    }

    /// Prints what the rollout waits for. Most waits are brief, so the caller chooses when.
    pub fn print_obstacle(&mut self) {
        if let Some(obstacle) = &mut self.obstacle {
            complain!("  Waiting, as {}", obstacle.text);
            obstacle.is_printed = true;
        }
    }

    fn note_obstacle(&mut self, text: Option<&str>) {
        let known = self.obstacle.as_ref().map(|obstacle| obstacle.text.as_str());
        if text != known {
            let unprinted = self.obstacle.as_ref().filter(|obstacle| !obstacle.is_printed);
            let since = unprinted.map_or_else(Instant::now, |obstacle| obstacle.since);
            self.obstacle =
                text.map(|text| Obstacle { text: text.to_owned(), is_printed: false, since });
        }
    }

    /// The lines for all that has changed, which then counts as printed.
    fn new_lines(&mut self, stacks: &Stacks, rollouts: &[(&StackName, &Rollout)]) -> Vec<Line> {
        let mut printed = self.printed.take().unwrap_or_else(|| self.baseline(rollouts));
        let mut lines = Vec::new();

        let mut deleted: Vec<_> =
            printed.keys().filter(|name| !stacks.contains_key(name)).collect();
        // Children are deleted before their parent, so they are named first.
        deleted.sort_by_key(|name| *name == self.name);
        for name in deleted {
            lines.push(Line::Progress(format!("Stack {name} is deleted")));
        }
        printed.retain(|name, _| stacks.contains_key(name));

        for &(name, now) in rollouts {
            let before = match printed.insert(name.clone(), now.clone()) {
                Some(before) if before.nonce == now.nonce => before,
                _ => {
                    lines.push(Line::Progress(format!("{} has begun", title(name, now))));
                    initial_state(now)
                }
            };
            let indent = if name == self.name { "  ".to_owned() } else { format!("  {name}: ") };
            lines.extend(changes(name, &indent, &before, now));
        }
        self.printed = Some(printed);
        lines
    }

    /// What is no news in the first listing: the descendants' rollouts that have already ended,
    /// and our own as the caller knows it.
    fn baseline(&self, rollouts: &[(&StackName, &Rollout)]) -> BTreeMap<StackName, Rollout> {
        let mut baseline = BTreeMap::new();
        for &(name, rollout) in rollouts {
            if !rollout.state.is_live() {
                baseline.insert(name.clone(), rollout.clone());
            }
        }
        baseline.insert(self.name.clone(), self.followed.clone());
        baseline
    }
}

/// The lines for what has happened between two states of one rollout.
fn changes(name: &StackName, indent: &str, before: &Rollout, now: &Rollout) -> Vec<Line> {
    let mut lines = Vec::new();
    for problem in now.problems.iter().skip(before.problems.len()) {
        lines.push(Line::Problem(format!("Error: {problem}")));
    }
    for warning in now.warnings.iter().skip(before.warnings.len()) {
        lines.push(Line::Problem(format!("WARNING: {warning}")));
    }
    if now.back && !before.back {
        lines.push(Line::Progress(format!("{} is rolling back", title(name, now))));
    }

    // When a rollout turns round, its zones are counted afresh.
    let known_zones = if now.back == before.back { finished_zones(before) } else { Vec::new() };
    let verb = if now.back { "put back" } else { "done" };
    for zone in finished_zones(now) {
        if !known_zones.contains(&zone) {
            let ZoneProgress { done, total, .. } = zone;
            let label = zone_label(zone);
            lines.push(Line::Progress(format!("{indent}{label}: {done} of {total} {verb}")));
        }
    }

    for (instance, update) in &now.in_flight {
        let earlier_phase = before.in_flight.get(instance).map(|earlier| earlier.phase);
        if now.attempt != before.attempt || earlier_phase != Some(update.phase) {
            let activity = activity(update, now);
            let zone = non_empty(&update.zone).map(|zone| format!(" in {zone}"));
            let zone = zone.unwrap_or_default();
            lines.push(Line::Progress(format!("{indent}{activity} {instance}{zone}")));
        }
    }

    let has_new_state = now.state != before.state || now.status() != before.status();
    let is_simply_rolling = now.state == State::Rolling && !now.awaits_promotion();
    if has_new_state && !is_simply_rolling {
        lines.push(Line::Progress(state_sentence(name, now)));
    }
    lines
}

/// The zones in which all instances are done. A new instance has no zone until it is placed, and
/// may yet join any, so it keeps all the zones of its group from being finished.
fn finished_zones(rollout: &Rollout) -> Vec<&ZoneProgress> {
    let is_finished = |zone: &&ZoneProgress| {
        let group = rollout.progress.iter().filter(|other| other.group == zone.group);
        let mut relevant = group.filter(|other| other.zone == zone.zone || other.zone.is_empty());
        relevant.all(|other| other.done == other.total)
    };
    rollout.progress.iter().filter(is_finished).collect()
}

fn zone_label(ZoneProgress { group, zone, .. }: &ZoneProgress) -> String {
    if zone.is_empty() { group.clone() } else { format!("{group} in {zone}") }
}

/// The spinner's message.
fn waiting_for(rollout: &Rollout) -> String {
    if let Some(obstacle) = &rollout.obstacle {
        return obstacle.clone();
    }
    match rollout.in_flight.iter().find(|(_, update)| update.phase != UpdatePhase::Proven) {
        Some((instance, update)) if update.seen.is_some() => {
            format!("watching {instance} for min_healthy")
        }
        Some((instance, _)) => format!("waiting for {instance}"),
        None if rollout.state == State::Paused => "paused".into(),
        None => WAITING_FOR_LEADER.into(),
    }
}

/// A bar for each zone of the latest groups, with `#` for what is done and `>` for what is begun.
fn bars(rollout: &Rollout) -> String {
    const MAX_BARS: usize = 12;
    const WIDTH: usize = 20;
    let shown = &rollout.progress[rollout.progress.len().saturating_sub(MAX_BARS)..];
    let label_width = shown.iter().map(|zone| zone_label(zone).len()).max().unwrap_or_default();
    let mut lines = String::new();
    for zone in shown {
        let ZoneProgress { done, in_flight, total, .. } = *zone;
        let cells = |count: u32| (count as usize * WIDTH).div_ceil(total.max(1) as usize);
        let done_cells = cells(done);
        let in_flight_cells = cells(done + in_flight) - done_cells;
        let bar = "#".repeat(done_cells) + &">".repeat(in_flight_cells);
        let label = zone_label(zone);
        lines += &format!("  {label:<label_width$} [{bar:.<WIDTH$}] {done}/{total}\n");
    }
    lines
}

#[cfg(test)]
mod tests {
    use fleet_model::Nonce;
    use fleet_model::stack::{Purpose, RevisionId};
    use insta::assert_snapshot;

    use super::*;

    fn zone(zone: &str, done: u32, in_flight: u32, total: u32) -> ZoneProgress {
        ZoneProgress { group: "web".into(), zone: zone.into(), done, in_flight, total }
    }

    fn rollout(progress: Vec<ZoneProgress>) -> Rollout {
        Rollout { progress, ..Rollout::new(RevisionId(2), Purpose::Apply, Nonce(1), 0) }
    }

    fn output(before: &Rollout, now: &Rollout) -> String {
        let lines = changes(&"shop".parse().unwrap(), "  ", before, now);
        let tagged = lines.into_iter().map(|line| match line {
            Line::Progress(text) => format!("progress |{text}\n"),
            Line::Problem(text) => format!("problem  |{text}\n"),
        });
        tagged.collect()
    }

    #[test]
    fn a_zone_is_reported_once_and_not_while_an_unplaced_instance_may_join_it() {
        let unplaced = rollout(vec![zone("", 0, 1, 1), zone("a", 2, 0, 2)]);
        assert_eq!(output(&initial_state(&unplaced), &unplaced), "");

        let half = rollout(vec![zone("a", 2, 0, 2), zone("b", 0, 1, 1)]);
        assert_snapshot!(output(&unplaced, &half), @"progress |  web in a: 2 of 2 done");

        let mut done = rollout(vec![zone("a", 2, 0, 2), zone("b", 1, 0, 1)]);
        done.state = State::Done;
        assert_snapshot!(output(&half, &done), @r"
        progress |  web in b: 1 of 1 done
        progress |Revision 2 of shop is done
        ");
    }

    #[test]
    fn a_rollback_gives_its_cause_and_counts_the_zones_again() {
        let forward = rollout(vec![zone("a", 2, 0, 2)]);
        let back = Rollout {
            back: true,
            state: State::RolledBack,
            problems: vec!["web@3 failed".into()],
            ..forward.clone()
        };
        assert_snapshot!(output(&forward, &back), @r"
        problem  |Error: web@3 failed
        progress |Revision 2 of shop is rolling back
        progress |  web in a: 2 of 2 put back
        progress |Revision 2 of shop is rolled back
        ");
    }

    #[test]
    fn bars_show_what_is_done_and_what_is_in_flight() {
        let rollout = rollout(vec![zone("", 0, 0, 0), zone("a", 1, 1, 3)]);
        assert_snapshot!(format!("bars:\n{}", bars(&rollout)), @r"
        bars:
          web      [....................] 0/0
          web in a [#######>>>>>>>......] 1/3
        ");
    }
}
