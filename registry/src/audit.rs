//! Recording who has made a change, in the transaction that makes it.

use fleet_model::{Event, MachineId, UnitName};

use crate::error::Error;
use crate::etcd::transaction::{FAN_OUT, Transaction, WriteOutcome};
use crate::registry::Registry;

/// How many of one command's writes get an event of their own. Each takes a whole record, and a large
/// command must not push everything else out of the history.
const MOST_NAMED: usize = 100;
/// How many writes fit in one request beside its guard, which has at most two operations.
const WRITES_PER_REQUEST: usize = FAN_OUT * (FAN_OUT - 2);

/// Who makes a change, and the events that describe it. Every write of a command takes one.
pub struct Audit {
    pub actor: String,
    pub events: Vec<Event>,
}

/// What one of a command's independent writes is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Unit(&'a UnitName),
    Machine(&'a MachineId),
}

impl Audit {
    pub fn new(actor: &str, event: Event) -> Self {
        Self { actor: actor.into(), events: vec![event] }
    }

    fn about(&self, subject: Subject) -> Vec<Event> {
        let is_about = |event: &&Event| match subject {
            Subject::Unit(unit) => event.unit.as_ref() == Some(unit),
            Subject::Machine(machine) => event.machine.as_ref() == Some(machine),
        };
        self.events.iter().filter(is_about).cloned().collect()
    }
}

impl Transaction<'_> {
    /// Adds the audit's events, which are then stored if and only if the rest is.
    pub(crate) fn audit(&mut self, audit: &Audit) -> &mut Self {
        self.record(&audit.actor, audit.events.clone())
    }
}

impl Registry {
    /// Stores the events of something that is about to be done, and that is no write.
    pub async fn store_audit(&self, audit: &Audit) -> Result<(), Error> {
        let mut txn = self.transaction();
        txn.audit(audit);
        self.commit(txn).await.map(drop)
    }

    /// Commits writes that succeed or fail independently, each with the events of its subject. After
    /// the first [`MOST_NAMED`], each request carries a count of its writes instead.
    pub(crate) async fn commit_audited(
        &self,
        guard: &Transaction<'_>,
        writes: Vec<(Subject<'_>, Transaction<'_>)>,
        audit: &Audit,
    ) -> Result<Vec<WriteOutcome>, Error> {
        let mut outcomes = Vec::new();
        let mut writes = writes.into_iter().enumerate().peekable();
        while writes.peek().is_some() {
            let mut request = Vec::new();
            let mut unnamed = 0;
            for (index, (subject, mut txn)) in writes.by_ref().take(WRITES_PER_REQUEST) {
                if index < MOST_NAMED {
                    txn.record(&audit.actor, audit.about(subject));
                } else {
                    unnamed += 1;
                }
                request.push(txn);
            }
            let mut guard = guard.clone();
            if unnamed > 0 {
                guard.record(
                    &audit.actor,
                    [Event::new(format!("and {unnamed} more at the same time"))],
                );
            }
            outcomes.extend(self.commit_guarded(&guard, request).await?.outcomes);
        }
        Ok(outcomes)
    }
}
