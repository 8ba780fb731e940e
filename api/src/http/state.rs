//! What every handler of the HTTP API is given.

use std::num::NonZeroU16;

use super::recent_stops::RecentStops;
use crate::service::Service;

#[derive(Clone)]
pub(super) struct HttpApi {
    pub service: Service,
    /// How many items a page of a listing has.
    pub page_size: NonZeroU16,
    pub recent_stops: RecentStops,
}
