//! What commands do to a unit's record.
#![cfg(test)]

use std::sync::Arc;

use fleet_model::DesiredState::{Inactive, Launched, Loaded};
use fleet_model::Verb::{Destroy, Load, Restart, Start, Stop, Submit, Unload};
use fleet_model::{
    Command, FileOutcome, Intent, Nonce, Rank, Rejection, Replace, Unit, Verb, Write, check, decide,
};

const ONE: &str = "[Service]\nExecStart=/bin/one\n";
const TWO: &str = "[Service]\nExecStart=/bin/two\n";
const GLOBAL: &str = "[X-Fleet]\nGlobal=true\n";

/// One unit's records. The nth command has nonce n and turn n.
struct Record {
    name: &'static str,
    unit: Option<Unit>,
    rank: Option<Rank>,
    commands: u64,
}

impl Record {
    fn new(name: &'static str) -> Self {
        Self { name, unit: None, rank: None, commands: 0 }
    }

    fn created_by(verb: Verb, text: &str) -> Self {
        let mut record = Self::new("web.service");
        assert_eq!(record.replace(verb, text), FileOutcome::Created);
        record
    }

    fn send(
        &mut self,
        verb: Verb,
        text: Option<&str>,
        replace: Replace,
    ) -> Result<FileOutcome, Rejection> {
        self.commands += 1;
        let name = self.name.parse().unwrap();
        let spec = text.map(|text| Arc::new(check(&name, text).spec.unwrap()));
        let command = Command { name, verb, spec, replace };
        let nonce = Nonce(self.commands);
        let turn = self.commands;
        let decision = decide(&command, self.unit.as_ref(), self.rank, nonce, turn)?;
        match decision.write {
            Write::Nothing => {}
            Write::Put(unit, rank) => {
                self.unit = Some(unit);
                self.rank = rank;
            }
            Write::Delete => {
                self.unit = None;
                self.rank = None;
            }
        }
        Ok(decision.file)
    }

    /// Sends a command with no text, and returns the intent that it leaves.
    fn run(&mut self, verb: Verb) -> Intent {
        self.send(verb, None, Replace::Never).unwrap();
        self.intent()
    }

    /// Sends a command with a text that may replace the stored one.
    fn replace(&mut self, verb: Verb, text: &str) -> FileOutcome {
        self.send(verb, Some(text), Replace::UnlessFurther).unwrap()
    }

    fn intent(&self) -> Intent {
        self.unit.as_ref().unwrap().intent
    }
}

#[test]
fn only_commands_that_end_a_run_change_its_nonce() {
    let mut record = Record::created_by(Load, ONE);
    for (verb, state, run) in [
        (Restart, Launched, 1),
        (Start, Launched, 1),
        (Submit, Launched, 1),
        (Restart, Launched, 5),
        (Stop, Loaded, 6),
        (Stop, Loaded, 7),
        (Start, Launched, 7),
        (Unload, Inactive, 9),
        (Restart, Inactive, 9),
    ] {
        let intent = record.run(verb);
        assert_eq!(intent.state, state, "{verb:?}");
        assert_eq!(intent.run, Nonce(run), "{verb:?}");
    }
}

#[test]
fn a_repeated_start_is_a_new_request_but_a_repeated_submit_writes_nothing() {
    let mut record = Record::created_by(Start, ONE);
    assert_eq!(record.run(Start).request, Nonce(2));
    assert_eq!(record.replace(Submit, ONE), FileOutcome::Same);
    assert_eq!(record.intent().request, Nonce(2));
}

#[test]
fn text_is_replaced_only_on_request_and_never_under_a_unit_that_is_further_along() {
    let mut record = Record::created_by(Start, ONE);
    let one = record.intent().text;
    assert_eq!(record.send(Start, Some(TWO), Replace::Never), Ok(FileOutcome::Kept));
    assert_eq!(record.replace(Submit, TWO), FileOutcome::Kept);
    assert_eq!(record.intent().text, one);
    assert_eq!(record.replace(Start, TWO), FileOutcome::Replaced);
    assert_ne!(record.intent().text, one);
}

#[test]
fn a_new_comment_is_stored_without_ending_the_run() {
    let mut record = Record::created_by(Start, ONE);
    let commented = format!("# why\n{ONE}");
    assert_eq!(record.replace(Start, &commented), FileOutcome::Same);
    assert_eq!(record.intent().run, Nonce(1));
    assert_eq!(record.unit.unwrap().spec.file.text(), commented);
}

#[test]
fn impossible_commands_are_rejected() {
    let template = Record::new("web@.service").send(Start, Some(ONE), Replace::Never);
    assert!(template.unwrap_err().to_string().ends_with("such as web@1.service"));
    let unknown = Record::new("web.service").send(Start, None, Replace::Never);
    assert!(matches!(unknown, Err(Rejection::Unknown(_))));
    let inactive = Record::created_by(Submit, ONE).send(Stop, None, Replace::Never);
    assert!(matches!(inactive, Err(Rejection::NotLoaded(_))));
}

#[test]
fn withdrawing_an_unknown_unit_does_nothing() {
    for verb in [Stop, Unload, Destroy] {
        let mut record = Record::new("web.service");
        assert_eq!(record.send(verb, None, Replace::Never), Ok(FileOutcome::NotGiven));
        assert_eq!(record.unit, None);
    }
}

#[test]
fn a_global_keeps_its_turn_from_its_first_start_until_it_is_unloaded() {
    let started = |turn| Some(Rank { never_started: false, turn });
    let mut record = Record::created_by(Load, GLOBAL);
    assert_eq!(record.rank, Some(Rank { never_started: true, turn: 1 }));
    for (verb, rank) in [
        (Start, started(2)),
        (Stop, started(2)),
        (Start, started(2)),
        (Restart, started(2)),
        (Unload, None),
        (Start, started(7)),
    ] {
        record.run(verb);
        assert_eq!(record.rank, rank, "{verb:?}");
    }
    record.replace(Start, &format!("{ONE}{GLOBAL}"));
    assert_eq!(record.rank, started(7));
    record.replace(Start, &format!("{GLOBAL}Conflicts=*\n"));
    assert_eq!(record.rank, started(9));
    record.replace(Start, ONE);
    assert_eq!(record.rank, None);
}

#[test]
fn a_global_keeps_its_rank_through_an_edit_that_only_needs_a_newer_feature() {
    let mut record = Record::created_by(Start, GLOBAL);
    let rank = record.rank;
    record.replace(Start, &format!("{GLOBAL}Stateful=false\n"));
    assert_eq!(record.rank, rank);
    record.replace(Start, &format!("{GLOBAL}Conflicts=db.service\n"));
    assert_ne!(record.rank, rank);
}
