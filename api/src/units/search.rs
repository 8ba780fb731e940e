//! Searches and pages units, so that a client of a large cluster gets only what it shows.

use std::collections::BTreeMap;

use fleet_model::{MachineId, UnitName};
use fleet_proto::v1::{self as pb, overview::Row};
use fleet_registry::{Records, Scope};

use super::filter::UnitFilter;
use super::rows::rows_where;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::service::Service;

const MAX_ROWS: u32 = 1000;
const MAX_WORDS: usize = 20;

impl Service {
    pub(crate) async fn search_units(
        &self,
        request: pb::SearchUnitsRequest,
    ) -> Result<pb::SearchUnitsResponse, ApiError> {
        let filter = UnitFilter::parse(request.filter.clone())?;
        if request.words.split_whitespace().count() > MAX_WORDS {
            return Err(ApiError::InvalidArgument(format!("search for at most {MAX_WORDS} words")));
        }
        let records = self.view(&Scope::Everything).await?;
        run_blocking(move || Ok(search(&records, &filter, &request))).await
    }
}

fn search(
    records: &Records,
    filter: &UnitFilter,
    request: &pb::SearchUnitsRequest,
) -> pb::SearchUnitsResponse {
    let known = records.known_machines().filter(|(_, hostname)| !hostname.is_empty());
    let hostnames: BTreeMap<&str, &str> = known.map(|(id, name)| (id.as_str(), name)).collect();
    let hostname_of = |row: &Row| hostnames.get(&*row.machine).copied().unwrap_or_default();
    let words: Vec<_> = request.words.split_whitespace().map(str::to_lowercase).collect();
    let has_words = |row: &Row| {
        let parts = [&*row.unit, &row.state, &row.detail, &row.stack, hostname_of(row)];
        let text = parts.join(" ").to_lowercase();
        words.iter().all(|word| text.contains(word))
    };

    let mut rows = rows_where(records, |name| filter.has_unit(records, name));
    let machine = filter.machine.as_ref().map(MachineId::as_str);
    rows.retain(|row| machine.is_none_or(|it| it == row.machine));
    rows.retain(|row| words.is_empty() || has_words(row));

    let mut states = BTreeMap::<&str, u32>::new();
    for row in &rows {
        *states.entry(&row.state).or_default() += 1;
    }
    let is_wanted = |row: &&Row| {
        (request.state.is_empty() || row.state == request.state) && (row.stuck || !request.stuck)
    };
    let mut wanted: Vec<_> = rows.iter().filter(is_wanted).collect();
    wanted.sort_by_key(|row| !row.stuck);

    let page =
        wanted.iter().skip(request.offset as usize).take(request.limit.min(MAX_ROWS) as usize);
    let page = page.map(|&row| Row {
        hostname: hostname_of(row).into(),
        placement: placement_reason(records, row).unwrap_or_default(),
        ..row.clone()
    });
    pb::SearchUnitsResponse {
        rows: page.collect(),
        total: wanted.len() as u32,
        states: states.into_iter().map(|(state, count)| (state.into(), count)).collect(),
        unreadable: records.damage(),
    }
}

fn placement_reason(records: &Records, row: &Row) -> Option<String> {
    let placement = records.placement(&row.unit.parse::<UnitName>().ok()?)?;
    (placement.machine()?.as_str() == row.machine).then(|| placement.reason.clone())
}
