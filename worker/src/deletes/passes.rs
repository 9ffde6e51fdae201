//! Equality keys that do not fit in memory. Each pass takes as many as fit, and the passes' masks are OR-ed.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use scanfleet_protocol::Result;

use super::{
    Mask,
    equality::{List, Use, as_task, matching_rows, read_keys},
    keys::{KeySet, Keys},
    slot::Slot,
};
use crate::{cpu::Rank, pipeline::Context};

/// Serves all tasks of an assignment at once, so that each delete file is read once.
pub struct Passes {
    list: Arc<List>,
    uses: Arc<[Use]>,
    masks: Slot<Arc<[Result<Mask>]>>,
}

impl Passes {
    pub fn new(list: Arc<List>, uses: Vec<Use>) -> Self {
        Self { list, uses: uses.into(), masks: Slot::default() }
    }

    pub async fn mask(&self, context: &Arc<Context>, ordinal: usize) -> Result<Mask> {
        let start = || {
            let masks = self.uses.iter().map(|_| Ok(RoaringBitmap::new())).collect();
            let sweep = Sweep {
                context: context.clone(),
                uses: self.uses.clone(),
                masks,
                keys: KeySet::default(),
                files: Vec::new(),
            };
            context.work.worker.cpu.spawn(&Rank::first(), sweep.run(self.list.clone()))
        };
        self.masks.get(start).await?.0[ordinal].clone()
    }
}

struct Sweep {
    context: Arc<Context>,
    uses: Arc<[Use]>,
    /// One for each use. A task fails only on its own files.
    masks: Vec<Result<RoaringBitmap>>,
    keys: KeySet,
    /// The files that `keys` came from.
    files: Vec<u32>,
}

impl Sweep {
    async fn run(mut self, list: Arc<List>) -> Result<(Arc<[Result<Mask>]>, u64)> {
        let context = self.context.clone();
        let _turn = context.work.worker.pass_turn.lock().await;
        for file in 0..list.len() {
            let users = self.users(&[file]);
            if !users.is_empty()
                && let Err(error) = self.take(&list, file).await
            {
                users.into_iter().for_each(|user| self.masks[user] = Err(error.clone()));
            }
        }
        self.probe().await;
        Ok((self.masks.into_iter().map(|mask| mask.map(Arc::new)).collect(), 0))
    }

    /// The uses that have not failed, and need any of these files.
    fn users(&self, files: &[u32]) -> Vec<usize> {
        let needs = |user: &usize| {
            self.masks[*user].is_ok() && files.iter().any(|file| self.uses[*user].needs(&self.context, *file))
        };
        (0..self.uses.len()).filter(needs).collect()
    }

    async fn take(&mut self, list: &List, file: u32) -> Result<()> {
        let context = self.context.clone();
        let task = as_task(&list.files(&context)[file as usize]);
        let mut batches = read_keys(&context.reader, &task, &list.columns);
        while let Some(batch) = batches.try_next().await? {
            self.keys.insert(&batch, file);
            if self.files.last() != Some(&file) {
                self.files.push(file);
            }
            // A table doubles as it grows, and holds both sizes while it does.
            let peak = self.keys.bytes() * if self.keys.is_nearly_full() { 3 } else { 1 };
            if peak > context.work.worker.pass_bytes {
                self.probe().await;
            }
        }
        Ok(())
    }

    async fn probe(&mut self) {
        let (keys, files) = (Arc::new(std::mem::take(&mut self.keys)), std::mem::take(&mut self.files));
        let (users, worker) = (self.users(&files), &self.context.work.worker);
        let start = |user: usize| {
            let (context, used, keys) = (self.context.clone(), self.uses[user].clone(), keys.clone());
            let deleted = move |columns: &[_]| Ok(keys.contains(&Keys::new(columns)?, used.first));
            worker.cpu.spawn(&Rank::first(), async move { matching_rows(&context, &used, deleted).await })
        };
        let found: Vec<_> = stream::iter(users.clone()).map(start).buffered(worker.options.threads).collect().await;
        for (user, found) in users.into_iter().zip(found) {
            match (&mut self.masks[user], found) {
                (Ok(mask), Ok(found)) => *mask |= found,
                (mask, Err(error)) => *mask = Err(error),
                (Err(_), Ok(_)) => {}
            }
        }
    }
}
