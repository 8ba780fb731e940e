//! What would find no place if a machine, or a zone, were lost.

use std::collections::BTreeMap;

use fleet_model::{Cluster, FailureDomain, MachineId, UnitName, UnitSpec};

use super::board::Board;
use super::explain::{summary, vetoes};
use super::group::joined;
use super::place::{place, sort_hardest_first};
use super::{InvalidRequest, settled_board};

/// One loss, and what it would leave without a place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The value of the metadata key. Absent for a lone machine.
    pub zone: Option<String>,
    pub machines: Vec<MachineId>,
    /// How many regular units would need a new place.
    pub units: usize,
    pub stranded: BTreeMap<UnitName, String>,
}

/// Tries each loss in turn, placing the units as the engine would.
pub fn check(cluster: &Cluster, by: &FailureDomain) -> Result<Vec<Loss>, InvalidRequest> {
    by.check_against(cluster.machines.values()).map_err(|e| InvalidRequest(e.to_string()))?;
    let mut board = settled_board(cluster);
    let losses = domains(&board, by).into_iter().map(|(zone, machines)| {
        let units = machines.iter().map(|machine| board.residents(machine).len()).sum();
        let mut stranded = BTreeMap::new();
        simulate(&mut board, &machines, |board, group| {
            let vetoes = vetoes(board, group);
            for unit in group {
                let reason = if unit.waits_for_its_machine() {
                    "OnMachineLoss=wait keeps it with its machine".into()
                } else if board.cluster.has_data(unit) {
                    "its data keeps it with its machine".into()
                } else if vetoes.is_empty() {
                    "no other machine is alive".into()
                } else {
                    summary(&unit.name, &vetoes)
                };
                stranded.insert(unit.name.clone(), reason);
            }
        });
        let machines = machines.into_iter().cloned().collect();
        Loss { zone: zone.map(str::to_owned), machines, units, stranded }
    });
    Ok(losses.collect())
}

/// The machines that fail together. One that lacks the key fails alone.
pub(super) fn domains<'a>(
    board: &Board<'a>,
    by: &FailureDomain,
) -> Vec<(Option<&'a str>, Vec<&'a MachineId>)> {
    let (mut zones, mut alone) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (id, host) in &board.hosts {
        match by {
            FailureDomain::Metadata(key) if host.machine.metadata.contains_key(key) => {
                zones
                    .entry(host.machine.metadata.get(key).map(String::as_str))
                    .or_default()
                    .push(*id);
            }
            _ => alone.push((None, vec![*id])),
        }
    }
    zones.into_iter().chain(alone).collect()
}

/// Shows `on_stranded` each group that would find no place, and leaves every unit where it was.
pub(super) fn simulate<'a>(
    board: &mut Board<'a>,
    lost: &[&'a MachineId],
    mut on_stranded: impl FnMut(&Board<'a>, &[&'a UnitSpec]),
) {
    let homes: Vec<_> = lost.iter().map(|&machine| (machine, board.residents(machine))).collect();
    let (ties, reasons) = (board.ties.clone(), std::mem::take(&mut board.reasons));
    let mut hosts = Vec::new();
    let mut groups = Vec::new();
    for (machine, units) in &homes {
        board.unseat(units);
        let tied = units.iter().filter(|unit| board.cluster.is_bound(unit));
        board.ties.extend(tied.map(|unit| (&unit.name, *machine)));
        hosts.extend(board.hosts.remove_entry(machine));
        groups.extend(joined(units));
    }
    board.census.survey(&board.hosts);
    sort_hardest_first(board, &mut groups);
    let mut stranded: Vec<_> = groups.iter().collect();
    // One that has made a global yield may have made room for another.
    while stranded.extract_if(.., |group| place(board, group, &[]).is_some()).count() > 0 {}
    stranded.into_iter().for_each(|group| on_stranded(board, group));

    groups.iter().for_each(|group| board.unseat(group));
    board.hosts.extend(hosts);
    board.census.survey(&board.hosts);
    homes.iter().for_each(|(machine, units)| board.seat(machine, units));
    (board.ties, board.reasons) = (ties, reasons);
}
