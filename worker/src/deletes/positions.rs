//! Position delete files. A large one is loaded in parts, each when a data file that it names is first read.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DataType, Field, Int32Type, Int64Type},
};
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use roaring::RoaringBitmap;
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt, Value,
    column::{Column, FieldExt},
    metadata_columns::{DELETE_FILE_PATH, DELETE_POSITION},
    wire::{File, Task},
};
use scanfleet_storage::PathParts;

use super::{Mask, cache::Reference, delete_file, slot::Slot, union};
use crate::{
    cpu::yield_now,
    pipeline::Context,
    read::{Columns, Known, Reader, Request, Slice},
    rows::{Rows, bits_at},
};

const ROLE: FileRole = FileRole::PositionDeletes;
const PARTS_IN_FLIGHT: usize = 8;
/// What the cache is charged for bookkeeping, for each part and each data file.
const ENTRY_BYTES: u64 = 256;

static COLUMNS: LazyLock<Arc<Columns>> = LazyLock::new(|| {
    let paths = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let column = |(name, data_type, id)| {
        Column::top_level(
            &Field::new(name, data_type, true).with_id(id).with_file_id(id).with_file_names(&[name]).into(),
        )
    };
    Columns::new([("file_path", paths, DELETE_FILE_PATH), ("pos", DataType::Int64, DELETE_POSITION)].map(column).into())
});

pub struct PositionFile {
    /// Among the assignment's delete files.
    index: u32,
    parts: Reference<Slot<Arc<[Part]>>>,
}

enum Part {
    Parsed(Arc<Masks>),
    Lazy { paths: Option<(String, String)>, slice: Box<Slice>, masks: Slot<Arc<Masks>> },
}

/// By path, and then by the file system that the path was spelled with.
type Masks = HashMap<String, Vec<(String, Mask)>>;

impl PositionFile {
    pub fn reference(context: &Context, index: u32) -> Result<Self> {
        let (file, scope) = (delete_file(&context.work.assignment, index)?, context.reader.files.cache_scope());
        Ok(Self { index, parts: context.work.worker.deletes.reference(scope, file.digest(), Slot::default) })
    }

    pub async fn mask(&self, context: &Context, task: &Task) -> Result<Mask> {
        let (file, reader) = (delete_file(&context.work.assignment, self.index)?, &context.reader);
        let parts = self.parts.load(&self.parts, reader, || open(reader.clone(), file.clone())).await?;
        let wanted = PathParts::of(task.path());
        let may_name = |index: &usize| match &parts[*index] {
            Part::Lazy { paths: Some((first, last)), .. } => (first.as_str()..=last.as_str()).contains(&wanted.path),
            _ => true,
        };
        let needed: Vec<_> = (0..parts.len()).filter(may_name).map(|index| self.part(&parts[index], reader)).collect();
        let loaded: Vec<_> = stream::iter(needed).buffered(PARTS_IN_FLIGHT).try_collect().await?;
        let spellings = loaded.iter().filter_map(|masks| masks.get(wanted.path)).flatten();
        let same_file =
            spellings.filter(|(file_system, _)| wanted.shares_file_system(&PathParts { file_system, ..wanted }));
        Ok(union(same_file.map(|(_, mask)| mask.clone())))
    }

    async fn part(&self, part: &Part, reader: &Reader) -> Result<Arc<Masks>> {
        match part {
            Part::Parsed(masks) => Ok(masks.clone()),
            Part::Lazy { slice, masks, .. } => self.parts.load(masks, reader, || parse(slice.for_reader(reader))).await,
        }
    }
}

async fn open(reader: Reader, file: File) -> Result<(Arc<[Part]>, u64)> {
    let task = Task { file: Some(file), ..Task::default() };
    let mut slices = reader.slices(Request { role: ROLE, columns: &[&COLUMNS], ..Request::data(&task) }).await?;
    let (mut parts, mut bytes) = (Vec::new(), ENTRY_BYTES);
    while let Some(slice) = slices.try_next().await? {
        slice.require(&COLUMNS)?;
        if slice.holds_bytes() {
            let (masks, size) = parse(slice).await?;
            parts.push(Part::Parsed(masks));
            bytes += size;
            continue;
        }
        let bounds = slice.bounds(&COLUMNS)?;
        let paths = match (&bounds.lower, &bounds.upper) {
            (Some(Value::Bytes(lower)), Some(Value::Bytes(upper))) => PathParts::range(lower, upper),
            _ => None,
        };
        bytes += ENTRY_BYTES + slice.rows.bits.len() as u64 / 8;
        let paths = paths.map(|(first, last)| (first.into(), last.into()));
        parts.push(Part::Lazy { paths, slice: Box::new(slice), masks: Slot::default() });
    }
    Ok((parts.into(), bytes))
}

async fn parse(mut slice: Slice) -> Result<(Arc<Masks>, u64)> {
    let (task, url) = (Task::default(), slice.url().to_owned());
    let mut positions: HashMap<String, Positions> = HashMap::new();
    for batch in slice.read(&COLUMNS, slice.rows.clone(), Known { task: &task, deleted: None }).await? {
        collect(&batch?.1, &mut positions).in_file(ROLE, &url)?;
        yield_now().await;
    }
    let (mut masks, mut bytes) = (Masks::new(), 0);
    for (path, positions) in positions {
        let (PathParts { file_system, path }, mask) = (PathParts::of(&path), positions.finish());
        bytes += ENTRY_BYTES + (path.len() + mask.serialized_size()) as u64;
        masks.entry_ref(path).or_default().push((file_system.into(), Arc::new(mask)));
    }
    Ok((Arc::new(masks), bytes))
}

/// Takes the rows run by run. Nothing here depends on the order that writers promise.
fn collect(columns: &[ArrayRef], into: &mut HashMap<String, Positions>) -> Result<()> {
    if columns.iter().any(|column| column.null_count() > 0) {
        return Err(Error::data("it has a null path or position"));
    }
    let paths = columns[0].as_dictionary::<Int32Type>();
    let mut positions = &columns[1].as_primitive::<Int64Type>().values()[..];
    if positions.iter().fold(0, |bits, position| bits | position) < 0 {
        return Err(Error::data("it has a negative position"));
    }
    for run in paths.keys().values().chunk_by(|a, b| a == b) {
        let (these, rest) = positions.split_at(run.len());
        into.entry_ref(paths.values().as_string::<i32>().value(run[0] as usize)).or_default().extend(these);
        positions = rest;
    }
    Ok(())
}

/// Builds a bitmap from many positions at a time, which is several times faster than inserting each.
#[derive(Default)]
struct Positions {
    mask: RoaringBitmap,
    pending: Vec<u32>,
}

impl Positions {
    const PENDING: usize = 16 << 10;

    fn extend(&mut self, positions: &[i64]) {
        // No file has a row at u32::MAX, so a larger position deletes nothing, as it should.
        self.pending.extend(positions.iter().map(|position| u32::try_from(*position).unwrap_or(u32::MAX)));
        if self.pending.len() >= Self::PENDING {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let (first, last) =
            self.pending.iter().fold((u32::MAX, 0), |(first, last), at| (first.min(*at), last.max(*at)));
        let span = last.saturating_sub(first) as usize + 1;
        if span < self.pending.len() * 64 {
            let bits = bits_at(self.pending.drain(..).map(|at| (at - first) as usize), span);
            self.mask |= Rows { start: first.into(), bits }.to_mask();
        } else {
            self.mask.extend(self.pending.drain(..));
        }
    }

    fn finish(mut self) -> RoaringBitmap {
        self.flush();
        self.mask
    }
}
