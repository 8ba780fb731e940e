//! Backups, and the upkeep of etcd.

use fleet_proto::v1 as pb;

use super::Result;
use crate::client::Client;

impl Client {
    /// The contents of a backup file.
    pub async fn backup(&self) -> Result<Vec<u8>> {
        let mut pieces = self.call(self.stub().backup(pb::BackupRequest {})).await?;
        let mut contents = Vec::new();
        while let Some(piece) = self.next_or_end(&mut pieces).await? {
            contents.extend(piece.data);
        }
        Ok(contents)
    }

    /// Restores a backup file, which is sent in pieces of at most [`fleet_proto::PIECE_BYTES`].
    pub async fn restore(&self, pieces: Vec<pb::RestorePiece>) -> Result<pb::RestoreResponse> {
        self.call(self.stub().restore(futures_util::stream::iter(pieces))).await
    }

    /// Has the machines that found etcd rewound follow it as it is, and gives their IDs.
    pub async fn accept_rewind(&self) -> Result<Vec<String>> {
        Ok(self.call(self.stub().accept_rewind(pb::AcceptRewindRequest {})).await?.machines)
    }

    /// Compacts and defragments etcd.
    pub async fn reclaim_space(&self) -> Result<pb::ReclaimSpaceResponse> {
        self.call(self.stub().reclaim_space(pb::ReclaimSpaceRequest {})).await
    }
}
