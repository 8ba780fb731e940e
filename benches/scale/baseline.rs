//! What etcd alone needs to store a cluster's records: each once, in full transactions.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use etcd_client::{Client, ConnectOptions, GetOptions, KeyValue, KvClient, Txn, TxnOp};
use fleet_registry::DEFAULT_KEY_PREFIX;

/// etcd's limit.
const PER_TRANSACTION: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(60);

type Records = Vec<(Vec<u8>, Vec<u8>)>;

async fn connect(etcd: &str) -> Result<KvClient> {
    let options = ConnectOptions::new().with_timeout(TIMEOUT).with_connect_timeout(TIMEOUT);
    Ok(Client::connect([etcd], Some(options))
        .await?
        .kv_client()
        .max_decoding_message_size(usize::MAX))
}

pub async fn save(etcd: &str, file: &Path) -> Result<()> {
    let mut all =
        connect(etcd).await?.get(DEFAULT_KEY_PREFIX, Some(GetOptions::new().with_prefix())).await?;
    let records: Records = all.take_kvs().into_iter().map(KeyValue::into_key_value).collect();
    let mut file = BufWriter::new(File::create(file)?);
    serde_json::to_writer(&mut file, &records)?;
    Ok(file.flush()?)
}

/// Prints the number of records, and the seconds that they took.
pub async fn replay(etcd: &str, file: &Path) -> Result<()> {
    let records: Records = serde_json::from_reader(BufReader::new(File::open(file)?))?;
    let mut client = connect(etcd).await?;
    let start = Instant::now();
    for batch in records.chunks(PER_TRANSACTION) {
        let puts = batch.iter().map(|(key, value)| TxnOp::put(&key[..], &value[..], None));
        client.txn(Txn::new().and_then(puts.collect::<Vec<_>>())).await?;
    }
    println!("{} {}", records.len(), start.elapsed().as_secs_f64());
    Ok(())
}
