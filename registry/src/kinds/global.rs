//! `global/NAME`: a global unit that is loaded or launched. Every agent follows these.

use fleet_model::{Intent, Rank, RecordChange, Transition, UnitName};
use fleet_proto::codec::{decode_intent, encode_intent};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredGlobal {
    pub intent: Intent,
    pub rank: Rank,
}

pub(crate) struct GlobalRecord;
register!(GlobalRecord);

impl Kind for GlobalRecord {
    type Id = UnitName;
    type Value = StoredGlobal;
    type Message = pb::Global;

    const FOLDER: &'static str = "global/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Follows(Share::All);
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Global" };

    fn to_message(StoredGlobal { intent, rank }: &Self::Value) -> Self::Message {
        pb::Global {
            intent: Some(encode_intent(intent)),
            never_started: rank.never_started,
            turn: rank.turn,
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let rank = Rank { never_started: stored.never_started, turn: stored.turn };
        Ok(StoredGlobal { intent: decode_intent(stored.intent)?, rank })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Global
    }
}

impl Records {
    /// The unit's place in the order of admission, if it is an active global.
    pub fn rank(&self, name: &UnitName) -> Option<Rank> {
        self.table::<GlobalRecord>().get(name).map(|global| global.rank)
    }

    /// A turn that is later than every global's.
    pub fn next_turn(&self) -> u64 {
        let turns = self.table::<GlobalRecord>().iter().map(|(_, global)| global.rank.turn);
        turns.max().map_or(0, |last| last.saturating_add(1))
    }
}
