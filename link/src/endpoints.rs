//! How an agent asks for endpoints, and what it is sent.

use fleet_model::{EndpointId, Endpoints, ServiceOrUnit};

use crate::assignments::ClusterId;

/// The endpoints that one watch follows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EndpointQuery {
    All(ServiceOrUnit),
    /// A machine follows its own instance while that is being withdrawn.
    One(EndpointId),
}

/// The answer to a query at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointListing {
    /// With these three, an agent can tell that etcd has been emptied or rewound.
    pub cluster: ClusterId,
    pub epoch: u64,
    pub revision: i64,
    pub endpoints: Endpoints,
}
