//! Job records. All of a job's keys share one lease, so they expire together.

use std::collections::BTreeMap;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse};
use prost::Message;
use scanfleet_protocol::{
    Error, JobStore, Result, StoredJob,
    limits::INTERNAL_MESSAGE_BYTES,
    now_ms,
    wire::{JobRecord, StreamProgress},
};

use crate::Cluster;

/// `jobs/ID` holds a record. `states/ID/cancelled` and `states/ID/END` hold what happens to it.
const RECORDS: &str = "jobs/";
const STATES: &str = "states/";
const CANCELLED: &str = "cancelled";

impl Cluster {
    /// The keys that start with each of these, at one revision.
    async fn read<const N: usize>(&self, reads: [(String, GetOptions); N]) -> Result<[Vec<KeyValue>; N]> {
        let txn = &Txn::new()
            .and_then(reads.map(|(key, options)| TxnOp::get(self.key(key), Some(options.with_prefix()))).to_vec());
        let mut answers = self
            .request(move |client| async move {
                client.kv_client().max_decoding_message_size(INTERNAL_MESSAGE_BYTES).txn(txn.clone()).await
            })
            .await?
            .op_responses()
            .into_iter();
        Ok(std::array::from_fn(|_| {
            if let Some(TxnOpResponse::Get(mut found)) = answers.next() { found.take_kvs() } else { Vec::new() }
        }))
    }

    /// The jobs whose ids start with `id`.
    async fn read_jobs(&self, id: &str) -> Result<Vec<StoredJob>> {
        let [records, states] =
            self.read([RECORDS, STATES].map(|directory| (format!("{directory}{id}"), GetOptions::new()))).await?;
        let damaged = |error| Error::data(format!("a job's record in etcd is damaged: {error}"));
        let mut jobs = BTreeMap::new();
        for entry in records {
            let record = JobRecord::decode(entry.value()).map_err(damaged)?;
            // etcd extends every lease when it elects a leader.
            if record.expires_ms > now_ms() {
                jobs.insert(record.id.clone(), StoredJob { record, ..StoredJob::default() });
            }
        }
        for entry in states {
            let mut parts = entry.key_str().unwrap_or_default().rsplit('/');
            match (parts.next(), parts.next().and_then(|id| jobs.get_mut(id))) {
                (Some(CANCELLED), Some(job)) => job.cancelled = true,
                (_, Some(job)) => job.streams.push(StreamProgress::decode(entry.value()).map_err(damaged)?),
                (_, None) => {}
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// Returns whether the job was cancelled before.
    async fn put_state(&self, id: &str, name: &str, value: Vec<u8>) -> Result<bool> {
        let keys = [format!("{RECORDS}{id}"), format!("{STATES}{id}/{CANCELLED}")];
        let [records, cancelled] = self.read(keys.map(|key| (key, GetOptions::new().with_keys_only()))).await?;
        if let Some(lease) = records.first().map(KeyValue::lease) {
            let (key, value) = (&self.key(format_args!("{STATES}{id}/{name}")), &value);
            self.request(move |mut client| async move {
                client.put(key.as_str(), value.clone(), Some(PutOptions::new().with_lease(lease))).await
            })
            .await?;
        }
        Ok(!cancelled.is_empty())
    }
}

#[async_trait]
impl JobStore for Cluster {
    async fn create(&self, record: JobRecord) -> Result<()> {
        let (key, seconds) =
            (self.key(format_args!("{RECORDS}{}", record.id)), (record.expires_ms - now_ms()) / 1000 + 1);
        // A record that has expired may still be there, and gives way with all of its keys.
        let [earlier] = self.read([(format!("{RECORDS}{}", record.id), GetOptions::new())]).await?;
        for expired in
            earlier.iter().filter(|entry| JobRecord::decode(entry.value()).is_ok_and(|old| old.expires_ms <= now_ms()))
        {
            let lease = expired.lease();
            let _ = self.request(move |mut client| async move { client.lease_revoke(lease).await }).await;
        }
        let lease =
            self.request(move |mut client| async move { client.lease_grant(seconds.max(1), None).await }).await?.id();
        let put = TxnOp::put(key.as_str(), record.encode_to_vec(), Some(PutOptions::new().with_lease(lease)));
        let txn = &Txn::new().when([Compare::version(key.as_str(), CompareOp::Equal, 0)]).and_then([put]);
        self.request(move |mut client| async move { client.txn(txn.clone()).await }).await.map(drop)
    }

    async fn get(&self, id: &str) -> Result<Option<StoredJob>> {
        Ok(self.read_jobs(id).await?.into_iter().find(|job| job.record.id == id))
    }

    async fn list(&self) -> Result<Vec<StoredJob>> {
        self.read_jobs("").await
    }

    async fn count(&self) -> Result<u64> {
        let (key, options) = (&self.key(RECORDS), || Some(GetOptions::new().with_prefix().with_count_only()));
        Ok(self.request(move |mut client| async move { client.get(key.as_str(), options()).await }).await?.count()
            as u64)
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        self.put_state(id, CANCELLED, Vec::new()).await.map(drop)
    }

    async fn report(&self, id: &str, progress: StreamProgress) -> Result<bool> {
        self.put_state(id, &progress.end.to_string(), progress.encode_to_vec()).await
    }
}
