//! The parts that several pages are made of.

mod basics;
mod live;
mod operations;
mod paging;
mod plan;
mod unit_table;

pub(crate) use basics::{
    badge, bar, code, damage, empty, header, machine_link, panel, table, time,
};
pub(crate) use live::{Subject, events_panel, logs_panel, usage_panel};
pub(crate) use operations::{operations_panel, steps_list};
pub(crate) use paging::{ListQuery, PAGE_SIZE};
pub(crate) use plan::plan;
pub(crate) use unit_table::unit_table;
