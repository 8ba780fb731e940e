//! Answers a request for logs: first with the past, and then, if it asks, with each new entry.

use fleet_model::{UnitName, UnitPattern, WallTime};
use fleet_proto::MAX_LOG_LINES;
use fleet_proto::v1::logs_response::Gap;
use fleet_proto::v1::{JournalRequest, LogQuery, LogsRequest, LogsResponse};
use fleet_registry::{Records, Scope};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryFutureExt};

use super::follow::{Follower, MAX_FEEDS, too_many_feeds};
use super::past::Past;
use super::selection::Selection;
use crate::access::Caller;
use crate::error::ApiError;
use crate::host::Grep;
use crate::service::Service;
use crate::units::UnitFilter;

type Message = Result<LogsResponse, ApiError>;

impl Service {
    /// The request is checked at once. The machines are asked in the stream, as that may take long.
    pub(crate) async fn logs(
        &self,
        request: LogsRequest,
    ) -> Result<impl Stream<Item = Message> + use<>, ApiError> {
        let filter = UnitFilter::parse(request.filter)?;
        let selection = Selection { filter, caller: Caller::current() };
        let records = self.view(&Scope::Everything).await?;
        let patterns = selection.patterns(&records)?;
        let query = request.query.unwrap_or_default();
        check(&selection, &query)?;
        if request.follow && selection.present(&records).len() > MAX_FEEDS {
            return Err(too_many_feeds());
        }
        let search =
            Search { service: self.clone(), selection, patterns, query, follows: request.follow };
        Ok(search.run(records).try_flatten_stream())
    }
}

fn check(selection: &Selection, query: &LogQuery) -> Result<(), ApiError> {
    if !selection.filter.picks_units() {
        return Err(ApiError::InvalidArgument("name a unit, a template or a stack".into()));
    }
    if query.lines > MAX_LOG_LINES {
        let why = format!("at most {MAX_LOG_LINES} lines can be merged or searched");
        return Err(ApiError::InvalidArgument(why));
    }
    Grep::new(&query.grep).map(drop)
}

struct Search {
    service: Service,
    selection: Selection,
    patterns: Vec<UnitPattern>,
    query: LogQuery,
    follows: bool,
}

impl Search {
    async fn run(self, records: Records) -> Result<BoxStream<'static, Message>, ApiError> {
        let began = WallTime::now().0;
        let Past { entries, mut gaps, read_at, mut units } = self.read_past(&records).await?;
        // A unit that is stored may be about to get a machine.
        if self.follows {
            let is_awaited = |name: &&UnitName| {
                self.selection.filter.has_unit(&records, name)
                    && UnitPattern::any_matches(&self.patterns, name)
            };
            units.extend(records.unit_names().filter(is_awaited).cloned());
        }
        if units.is_empty() && gaps.is_empty() {
            let subject = self.selection.subject();
            return Err(ApiError::NotFound(format!(
                "no machine has or has had {subject}; see `fleetctl list-unit-files`"
            )));
        }
        // One name that is mistyped or not allowed must not pass for a unit that has logged nothing.
        let patterns = self.selection.filter.patterns.iter();
        let unmatched = patterns.filter(|pattern| !units.iter().any(|it| pattern.matches(it)));
        gaps.extend(unmatched.map(|pattern| Gap {
            detail: format!("no unit whose logs you may read is found for {pattern}"),
            ..Gap::default()
        }));

        let first = stream::iter([Ok(LogsResponse { entries, gaps, read_at: began })]);
        if !self.follows {
            return Ok(first.boxed());
        }
        let Self { service, selection, query, .. } = self;
        let query = LogQuery { since: began, ..query };
        Ok(first.chain(Follower { service, selection, query, read_at }.into_stream()).boxed())
    }

    async fn read_past(&self, records: &Records) -> Result<Past, ApiError> {
        // To a machine, no patterns would mean all units.
        if self.patterns.is_empty() {
            return Ok(Past::default());
        }
        let (events, _) = self.service.registry.events_after(0).await?;
        let machines = self.selection.machines(records, &self.patterns, &events);
        let patterns = self.patterns.iter().map(ToString::to_string).collect();
        let request = JournalRequest { patterns, query: Some(self.query.clone()) };
        let keep = if self.is_about_one_global(records) { MAX_LOG_LINES } else { self.query.lines };
        Ok(self.service.read_past(records, machines, &request, keep as usize).await)
    }

    /// A global's lines are counted for each machine.
    fn is_about_one_global(&self, records: &Records) -> bool {
        let [pattern] = &self.selection.filter.patterns[..] else { return false };
        let unit = pattern.single().and_then(|name| records.unit(name).ok().flatten());
        unit.is_some_and(|unit| unit.spec.placement.global)
    }
}
