//! Equality deletes: one index for each list of files, shared by the tasks that use any part of the list.

use std::sync::{Arc, OnceLock};

use arrow::{array::ArrayRef, buffer::BooleanBuffer};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;
use scanfleet_protocol::{
    Error, FileRole, Result,
    column::encode_columns,
    digest,
    lock::RwLock,
    wire::{DeleteFile, Deletes, Task},
};

use super::{
    Mask,
    cache::Reference,
    keys::{KeySet, Keys},
    passes::Passes,
    slot::Slot,
};
use crate::{
    cpu::yield_now,
    pipeline::Context,
    read::{Columns, Known, Reader, Request},
};

const FILES_IN_FLIGHT: usize = 32;
/// A hash table's bytes for each key, allowing for its free buckets and for its growth.
const BYTES_PER_KEY: u64 = 48;

/// The equality files of one partition and key set, oldest first.
pub struct List {
    /// Among the assignment's lists.
    index: usize,
    pub columns: Arc<Columns>,
    /// `sums[n]` is the sum of the first n files' hashes, so any run of files has a digest at once.
    sums: Vec<u64>,
}

impl List {
    pub fn len(&self) -> u32 {
        self.sums.len() as u32 - 1
    }

    pub fn digest(&self, first: u32, count: u32) -> Option<u64> {
        Some(self.sums.get(first as usize + count as usize)?.wrapping_sub(self.sums[first as usize]))
    }

    pub fn files<'a>(&self, context: &'a Context) -> &'a [DeleteFile] {
        &context.work.assignment.equality_lists[self.index].files
    }

    fn has_integer_keys(&self) -> bool {
        Keys::are_integers(self.columns.as_slice().iter().map(|column| column.data_type()))
    }

    /// Has a dense range if the files' bounds give one that takes at most `bytes`.
    fn empty_set(&self, context: &Context, bytes: u64) -> KeySet {
        let bounds = self.files(context).iter().flat_map(|listed| &listed.bounds).filter(|_| self.has_integer_keys());
        let ends = bounds.flat_map(|bounds| bounds.lower.iter().chain(&bounds.upper)).map(|end| end.low as i64);
        let (first, last) = ends.fold((i64::MAX, i64::MIN), |(first, last), end| (first.min(end), last.max(end)));
        match last.checked_sub(first).filter(|span| (0..(bytes / 4) as i64).contains(span)) {
            Some(span) => KeySet::with_dense_range(first, span as usize + 1),
            None => KeySet::default(),
        }
    }

    fn index_bytes(&self, context: &Context, first: u32) -> u64 {
        let are_integers = self.has_integer_keys();
        let file_bytes = |listed: &DeleteFile| {
            let keys = listed.file().rows.unwrap_or(listed.file().size);
            // Other keys are also kept whole, and how long they are is known only roughly.
            let encoded =
                if are_integers { 0 } else { keys.saturating_mul(40).max(listed.file().size.saturating_mul(3)) };
            keys.saturating_mul(BYTES_PER_KEY).saturating_add(encoded)
        };
        self.files(context)[first as usize..].iter().map(file_bytes).fold(0, u64::saturating_add)
    }
}

/// One task's need of a list's files from `first` on.
#[derive(Clone)]
pub struct Use {
    pub list: Arc<List>,
    pub task: u32,
    pub first: u32,
    /// Its place among the list's uses.
    ordinal: usize,
}

impl Use {
    pub fn needs(&self, context: &Context, file: u32) -> bool {
        file >= self.first && context.task(self.task).may_have_keys_of(&self.list.files(context)[file as usize])
    }
}

/// Gathers what an assignment's tasks need of each list.
pub struct Lists<'a> {
    context: &'a Context,
    lists: Vec<(Arc<List>, Vec<Use>)>,
}

impl<'a> Lists<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let mut lists = Vec::new();
        for (index, listed) in context.work.assignment.equality_lists.iter().enumerate() {
            let columns = context.scan.key_columns(&listed.key_ids)?;
            let keys = digest(encode_columns(&columns));
            let mut sums = vec![0u64];
            for file in &listed.files {
                sums.push(
                    sums[sums.len() - 1]
                        .wrapping_add(digest([keys, file.file().digest()].map(u64::to_le_bytes).as_flattened())),
                );
            }
            lists.push((Arc::new(List { index, columns: Columns::new(columns), sums }), Vec::new()));
        }
        Ok(Self { context, lists })
    }

    pub fn uses(&self, task: u32, deletes: &Deletes) -> Result<Vec<Use>> {
        let used = deletes.equality.iter().map(|range| {
            let (list, _) = self.lists.get(range.list as usize).filter(|(list, _)| range.first <= list.len())?;
            Some(Use { list: list.clone(), task, first: range.first, ordinal: 0 })
        });
        used.collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("a task names equality files that its assignment lacks"))
    }

    /// Notes the uses that need any file, and returns those.
    pub fn enlist(&mut self, mut uses: Vec<Use>) -> Vec<Use> {
        uses.retain(|used| (used.first..used.list.len()).any(|file| used.needs(self.context, file)));
        for used in &mut uses {
            let enlisted = &mut self.lists[used.list.index].1;
            used.ordinal = enlisted.len();
            enlisted.push(used.clone());
        }
        uses
    }

    pub fn into_sources(self) -> Sources {
        let (worker, scope) = (&self.context.work.worker, self.context.reader.files.cache_scope());
        let source = |(list, uses): (Arc<List>, Vec<Use>)| {
            // The index numbers its files, so their order is part of what it is.
            let content = digest(list.sums.iter().flat_map(|sum| sum.to_le_bytes()).collect::<Vec<_>>());
            let empty = || Index { keys: OnceLock::new(), files: (0..list.len()).map(|_| Slot::default()).collect() };
            let index = worker.deletes.reference(scope, content, empty);
            let first = uses.iter().map(|used| used.first).min().unwrap_or(list.len());
            let bytes = list.index_bytes(self.context, first);
            if !index.try_reserve(bytes) {
                return Source::Passes(Arc::new(Passes::new(list, uses)));
            }
            if bytes > 0 {
                index.keys.get_or_init(|| {
                    // A dense range for the whole list takes less than the hash table that it replaces.
                    let dense_bytes = list.index_bytes(self.context, 0) / 2;
                    let fits = list.has_integer_keys() && index.try_reserve(dense_bytes);
                    RwLock::new(list.empty_set(self.context, if fits { dense_bytes } else { 0 }))
                });
            }
            Source::Index(index)
        };
        Sources(self.lists.into_iter().map(source).collect())
    }
}

/// Valid for one list, and so for one snapshot. It may hold files that a task does not need: those are either
/// older than the task's first, or cannot match.
struct Index {
    keys: OnceLock<RwLock<KeySet>>,
    files: Vec<Slot<()>>,
}

impl Index {
    fn keys(&self) -> &RwLock<KeySet> {
        self.keys.get_or_init(RwLock::default)
    }
}

#[derive(Clone)]
enum Source {
    Index(Reference<Index>),
    Passes(Arc<Passes>),
}

pub struct Sources(Vec<Source>);

impl Sources {
    pub fn probe(&self, used: Use) -> Probe {
        Probe { source: self.0[used.list.index].clone(), used }
    }
}

pub struct Probe {
    used: Use,
    source: Source,
}

impl Probe {
    pub fn columns(&self) -> &Columns {
        &self.used.list.columns
    }

    pub fn is_indexed(&self) -> bool {
        matches!(self.source, Source::Index(_))
    }

    /// Waits until all of this task's files are in the index.
    pub async fn load(&self, context: &Context) -> Result<()> {
        let (Source::Index(index), Use { list, first, .. }) = (&self.source, &self.used) else { return Ok(()) };
        let absent = (*first..list.len())
            .filter(|file| !index.files[*file as usize].is_ready() && self.used.needs(context, *file));
        let load = |file: u32| {
            index.load(&index.files[file as usize], &context.reader, move || {
                let (reader, index, columns) = (context.reader.clone(), index.value(), list.columns.clone());
                let task = as_task(&list.files(context)[file as usize]);
                async move {
                    // Decoded whole first, so that a corrupt file leaves nothing behind.
                    let batches: Vec<_> = read_keys(&reader, &task, &columns).try_collect().await?;
                    let mut keys = index.keys().write();
                    batches.iter().for_each(|batch| keys.insert(batch, file));
                    Ok(((), 0))
                }
            })
        };
        stream::iter(absent.collect::<Vec<_>>()).map(load).buffered(FILES_IN_FLIGHT).boxed().try_collect().await
    }

    /// For each row of these key columns, whether it is deleted. The probe must be loaded.
    pub fn deleted(&self, keys: &[ArrayRef]) -> Result<BooleanBuffer> {
        let Source::Index(index) = &self.source else {
            return Err(Error::internal("keys taken in passes have no index"));
        };
        let keys = Keys::new(keys)?;
        Ok(index.keys().read().contains(&keys, self.used.first))
    }

    /// The task's deleted positions, from a read of its key columns.
    pub async fn resolve(&self, context: &Arc<Context>) -> Result<Mask> {
        match &self.source {
            Source::Index(_) => matching_rows(context, &self.used, |keys| self.deleted(keys)).await.map(Arc::new),
            Source::Passes(passes) => passes.mask(context, self.used.ordinal).await,
        }
    }
}

pub fn as_task(listed: &DeleteFile) -> Task {
    Task { file: listed.file.clone(), ..Task::default() }
}

pub fn read_keys<'a>(
    reader: &'a Reader,
    file: &'a Task,
    columns: &'a Arc<Columns>,
) -> stream::BoxStream<'a, Result<Keys>> {
    async_stream::try_stream! {
        let mut slices = reader.slices(Request { role: FileRole::EqualityDeletes, columns: &[columns], ..Request::data(file) }).await?;
        while let Some(mut slice) = slices.try_next().await? {
            // Nulls in place of a missing key would delete the wrong rows.
            slice.require(columns)?;
            for batch in slice.read(columns, slice.rows.clone(), Known { task: file, deleted: None }).await? {
                yield Keys::new(&batch?.1)?;
                yield_now().await;
            }
        }
    }
    .boxed()
}

pub async fn matching_rows(
    context: &Context,
    used: &Use,
    deleted: impl Fn(&[ArrayRef]) -> Result<BooleanBuffer>,
) -> Result<RoaringBitmap> {
    let (task, columns) = (context.task(used.task), &used.list.columns);
    let mut slices = context.reader.slices(Request { columns: &[columns], ..Request::data(task) }).await?;
    let mut mask = RoaringBitmap::new();
    while let Some(mut slice) = slices.try_next().await? {
        for batch in slice.read(columns, slice.rows.clone(), Known { task, deleted: None }).await? {
            let (rows, keys) = batch?;
            mask |= rows.narrowed(&deleted(&keys)?).to_mask();
            yield_now().await;
        }
    }
    Ok(mask)
}
