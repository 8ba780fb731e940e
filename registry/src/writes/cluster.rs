//! Creating the cluster's own record, and storing the settings of the whole cluster.

use fleet_link::ClusterId;
use fleet_model::FailureDomain;

use crate::audit::Audit;
use crate::error::Error;
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::cluster::FORMAT;
use crate::kinds::cluster::{ClusterRecord, Contents, Header};
use crate::kinds::policy::{Policy, PolicyRecord};
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

impl Registry {
    /// Creates the cluster's record if there is none, and fails if this version cannot read it.
    pub(crate) async fn create_or_check_cluster(&self) -> Result<(), Error> {
        let mut stored = self.get_raw::<ClusterRecord>(&Singleton).await?;
        if stored.is_none() {
            let id = ClusterId(format!("{:032x}", fastrand::u128(..)));
            let header = Header { format: FORMAT, id, epoch: 0, contents: Contents::Whole };
            let mut txn = self.transaction();
            txn.if_absent(&ClusterRecord::key(&Singleton))
                .put::<ClusterRecord>(&Singleton, &header);
            if self.commit(txn).await?.outcome().is_stored() {
                return Ok(());
            }
            stored = self.get_raw::<ClusterRecord>(&Singleton).await?;
        }
        let mut records = Records::default();
        records.apply(ClusterRecord::FOLDER, stored.as_ref().map(Into::into), None);
        records.check_format()
    }

    /// A client may get to etcd before any daemon has, and must not leave records with no format.
    pub(crate) async fn ensure_cluster(&self, seen: &Records) -> Result<(), Error> {
        if seen.header().is_none() { self.create_or_check_cluster().await } else { Ok(()) }
    }

    pub async fn store_headroom(
        &self,
        seen: &Records,
        headroom: Option<&FailureDomain>,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        txn.if_not_written_after(&PolicyRecord::key(&Singleton), seen.revision);
        txn.put::<PolicyRecord>(&Singleton, &Policy { headroom: headroom.cloned() }).audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }
}
