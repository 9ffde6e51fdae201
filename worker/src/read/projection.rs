//! Finds a table's columns in a file, and builds them from what the file has and lacks.

use std::sync::Arc;

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, MapArray, StructArray, UInt32Array,
        new_null_array,
    },
    buffer::{NullBuffer, OffsetBuffer},
    compute::{is_not_null, kernels::zip::zip, take},
    datatypes::{DataType, Field, FieldRef, Fields},
};
use roaring::RoaringBitmap;
use scanfleet_protocol::{
    Error, Result, Value,
    column::{Column, FieldExt, children, leaf_types, public},
    lock::Mutex,
    metadata_columns::{DELETED, FILE, LAST_UPDATED_SEQUENCE_NUMBER, POSITION, ROW_ID},
    wire::Task,
};

use super::convert::{convert, is_readable};
use crate::rows::Rows;

/// Columns that are read together.
pub struct Columns {
    columns: Vec<Column>,
    /// Neighbouring files mostly have one schema.
    latest: Mutex<Option<(Fields, Arc<Projection>)>>,
}

/// Values that come from outside the file.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub task: &'a Task,
    pub deleted: Option<&'a RoaringBitmap>,
}

impl Columns {
    pub fn new(columns: Vec<Column>) -> Arc<Self> {
        Arc::new(Self { columns, latest: Mutex::default() })
    }

    pub fn as_slice(&self) -> &[Column] {
        &self.columns
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn position(&self, column: &Column) -> Option<usize> {
        self.columns.iter().position(|other| column.is_same(other))
    }

    pub(super) fn any_stored(&self) -> bool {
        self.columns.iter().any(|column| column.path()[0].is_stored())
    }

    pub(super) fn projection(&self, stored: &Fields) -> Result<Arc<Projection>> {
        let latest = self.latest.lock().clone();
        let projection = match latest {
            Some((fields, projection)) if std::ptr::eq(fields.as_ref(), stored.as_ref()) || fields == *stored => {
                return Ok(projection);
            }
            _ => Arc::new(Projection::new(&self.columns, stored)?),
        };
        *self.latest.lock() = Some((stored.clone(), projection.clone()));
        Ok(projection)
    }
}

pub struct Projection {
    /// The file's top-level fields that are read, ascending.
    pub roots: Vec<usize>,
    /// The file's primitive columns that are read, each with the type that is wanted of it.
    pub leaves: Vec<(usize, DataType)>,
    nodes: Vec<Node>,
}

/// How to build one field.
struct Node {
    id: i32,
    data_type: DataType,
    stored: Option<Stored>,
    default: Option<ArrayRef>,
    children: Vec<Node>,
}

struct Stored {
    field: FieldRef,
    /// Among the fields of its parent.
    index: usize,
    first_leaf: usize,
    /// It was wanted by id, and found through a name mapping.
    by_name: bool,
}

/// The fields of one level of a file's schema.
struct Level<'a> {
    fields: &'a [FieldRef],
    ids: Vec<Option<i32>>,
    first_leaves: Vec<usize>,
}

impl<'a> Level<'a> {
    fn new(fields: &'a [FieldRef], first_leaf: usize) -> Self {
        let first_leaves = fields
            .iter()
            .scan(first_leaf, |next, field| Some(std::mem::replace(next, *next + leaf_types(field).len())));
        Self { fields, ids: fields.iter().map(|field| field.file_id()).collect(), first_leaves: first_leaves.collect() }
    }

    fn at(&self, index: usize, by_name: bool) -> Option<Stored> {
        Some(Stored { field: self.fields.get(index)?.clone(), index, first_leaf: self.first_leaves[index], by_name })
    }

    fn find(&self, wanted: &Field) -> Option<Stored> {
        let id = wanted.file_id();
        if let Some(index) = self.ids.iter().position(|stored| id.is_some() && *stored == id) {
            return self.at(index, false);
        }
        let names = wanted.file_names();
        let named = |is_same: fn(&str, &str) -> bool| {
            let has_name = |index: &usize| names.iter().any(|name| is_same(name, self.fields[*index].name()));
            (0..self.fields.len()).filter(|index| id.is_none() || self.ids[*index].is_none()).find(has_name)
        };
        // Hive writes names in lower case, and Spark matches them in any.
        self.at(
            named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case).filter(|_| wanted.ignores_case()))?,
            id.is_some(),
        )
    }
}

/// The decoder reads a map's keys only together with its values.
fn has_map(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Map(..))
        || children(field.data_type()).first().is_some_and(|first| has_map(first))
}

impl Projection {
    fn new(columns: &[Column], fields: &Fields) -> Result<Self> {
        let (level, mut leaves) = (Level::new(fields, 0), Vec::new());
        let node = |column: &Column| {
            let root = column.root();
            Node::new(&root, level.find(&root), &mut leaves)
                .map_err(|error| error.context(format_args!("column {:?}", column.name())))
        };
        let nodes = columns.iter().map(node).collect::<Result<Vec<_>>>()?;
        let mut roots: Vec<_> = nodes.iter().filter_map(|node| Some(node.stored.as_ref()?.index)).collect();
        roots.sort_unstable();
        roots.dedup();
        Ok(Self { roots, leaves, nodes })
    }

    /// The index and field of the primitive column that holds the column at `index`.
    pub fn leaf(&self, index: usize) -> Option<(usize, FieldRef)> {
        let mut node = self.nodes.get(index)?;
        while let (DataType::Struct(_), [only]) = (&node.data_type, node.children.as_slice()) {
            node = only;
        }
        node.stored
            .as_ref()
            .filter(|_| node.children.is_empty())
            .map(|stored| (stored.first_leaf, stored.field.clone()))
    }

    /// Roughly what a row takes in the columns that the file does not store.
    pub fn filled_row_bytes(&self, task: &Task) -> u64 {
        self.nodes.iter().map(|node| node.filled_bytes(task)).sum::<usize>() as u64
    }

    pub fn missing(&self, columns: &Columns) -> Option<String> {
        (0..self.nodes.len()).find(|index| self.leaf(*index).is_none()).map(|index| columns.columns[index].name())
    }

    /// `decoded` has one array for each of `roots`.
    pub fn apply(&self, columns: &Columns, decoded: &[ArrayRef], rows: &Rows, known: Known) -> Result<Vec<ArrayRef>> {
        let count = rows.count();
        let build = |(node, column): (&Node, &Column)| {
            let stored =
                node.stored.as_ref().and_then(|stored| decoded.get(self.roots.binary_search(&stored.index).ok()?));
            let numbered = |first: i64| {
                Int64Array::from_iter_values(rows.positions().map(|position| first.wrapping_add(position as i64)))
            };
            match (node.id, known.task.constant(node.id)) {
                (POSITION, _) => Ok(Arc::new(numbered(0)) as ArrayRef),
                (DELETED, _) => {
                    Ok(Arc::new(BooleanArray::new(rows.flags(known.deleted.unwrap_or(&RoaringBitmap::new())), None))
                        as _)
                }
                (FILE, None) => Value::repeat(Some(&Value::text(known.task.path())), &DataType::Utf8, count),
                (ROW_ID, Some(Some(Value::Int(first)))) => stored_or(stored, Arc::new(numbered(first as i64))),
                (LAST_UPDATED_SEQUENCE_NUMBER, Some(number)) => {
                    stored_or(stored, Value::repeat(number.as_ref(), &DataType::Int64, count)?)
                }
                _ => column.extract(node.build(stored, count, known.task)?),
            }
        };
        self.nodes.iter().zip(&columns.columns).map(build).collect()
    }
}

fn stored_or(stored: Option<&ArrayRef>, inherited: ArrayRef) -> Result<ArrayRef> {
    let Some(stored) = stored else { return Ok(inherited) };
    Ok(zip(&is_not_null(stored)?, &convert(stored, inherited.data_type())?, &inherited)?)
}

impl Node {
    fn new(wanted: &Field, stored: Option<Stored>, leaves: &mut Vec<(usize, DataType)>) -> Result<Self> {
        use DataType::{List, Map, Null, Struct};

        let stored = stored.filter(|stored| !stored.field.data_type().is_null());
        let stored_type = stored.as_ref().map_or(&Null, |stored| stored.field.data_type());
        let level = Level::new(children(stored_type), stored.as_ref().map_or(0, |stored| stored.first_leaf));
        let leaves_before = leaves.len();
        let children = match (stored_type, wanted.data_type()) {
            (Struct(parts), _) if wanted.is_variant() && parts.find("typed_value").is_some() => {
                return Err(Error::unsupported("shredded variants are not supported"));
            }
            (Struct(_) | Null, Struct(fields)) => {
                fields.iter().map(|field| Self::new(field, level.find(field), leaves)).collect::<Result<_>>()?
            }
            (Null, _) => Vec::new(),
            (List(_), List(element)) => vec![Self::new(element, level.at(0, false), leaves)?],
            // Avro stores a map whose keys are not text as a list of pairs.
            (Map(pairs, _) | List(pairs), Map(entries, _)) if children(pairs.data_type()).len() == 2 => {
                let pair = Level::new(children(pairs.data_type()), level.first_leaves[0]);
                let parts = children(entries.data_type()).iter().enumerate();
                // Both parts are decoded, even one that is read as null.
                leaves.extend(
                    pair.first_leaves
                        .iter()
                        .zip(pair.fields)
                        .filter(|(_, part)| leaf_types(part).len() == 1)
                        .map(|(leaf, _)| (*leaf, Null)),
                );
                parts.map(|(index, part)| Self::new(part, pair.at(index, false), leaves)).collect::<Result<_>>()?
            }
            (from, to) if is_readable(from, to) => Vec::new(),
            (from, to) => return Err(Error::data(format!("the file stores {from}, which cannot be read as {to}"))),
        };
        if let Some(stored) = &stored {
            // Even when none of its wanted fields is there, one leaf must tell where a struct is null.
            if leaves.len() == leaves_before {
                let needed = if has_map(&stored.field) { leaf_types(&stored.field).len() } else { 1 };
                leaves.extend((stored.first_leaf..).take(needed).map(|leaf| (leaf, wanted.data_type().clone())));
            }
        }
        let default =
            wanted.default_value()?.map(|default| narrowed(&default, public(wanted).data_type())).transpose()?;
        Ok(Self { id: wanted.id(), data_type: public(wanted).data_type().clone(), stored, default, children })
    }

    fn build(&self, array: Option<&ArrayRef>, rows: usize, task: &Task) -> Result<ArrayRef> {
        let (Some(array), Some(stored)) = (array, &self.stored) else { return self.fill(rows, task) };
        Ok(match &self.data_type {
            DataType::Struct(fields) => {
                let array = array.as_struct();
                let part =
                    |child: &Self| child.stored.as_ref().and_then(|stored| array.column_by_name(stored.field.name()));
                let parts =
                    self.children.iter().map(|child| child.build(part(child), rows, task)).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), parts, array.nulls().cloned(), rows)?)
            }
            DataType::List(element) => {
                let (offsets, values, nulls) = list_parts(array);
                let values = self.children[0].build(Some(&values), values.len(), task)?;
                Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
            }
            DataType::Map(entries, sorted) => {
                let (offsets, pairs, nulls) = list_parts(array);
                let parts = self.children.iter().zip(pairs.as_struct().columns());
                let parts =
                    parts.map(|(child, part)| child.build(Some(part), pairs.len(), task)).collect::<Result<_>>()?;
                let pairs = StructArray::try_new(children(entries.data_type()).into(), parts, None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
            }
            // A partition value comes before a name mapping.
            _ if stored.by_name && task.constant(self.id).is_some() => self.fill(rows, task)?,
            wanted => convert(array, wanted)?,
        })
    }

    /// The values of a field that the file lacks: its partition value, its default, or null.
    fn fill(&self, rows: usize, task: &Task) -> Result<ArrayRef> {
        match (task.constant(self.id), &self.data_type, &self.default) {
            (Some(constant), ..) => Value::repeat(constant.as_ref(), &self.data_type, rows),
            (_, DataType::Struct(fields), _) if self.has_constant(task) => {
                let parts = self.children.iter().map(|child| child.fill(rows, task)).collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new(fields.clone(), parts, None)?))
            }
            (_, _, Some(default)) => Ok(take(default, &UInt32Array::from_value(0, rows), None)?),
            _ => Ok(new_null_array(&self.data_type, rows)),
        }
    }

    fn filled_bytes(&self, task: &Task) -> usize {
        let own = match (task.constant(self.id), &self.default) {
            _ if self.stored.is_some() => 0,
            (Some(Some(Value::Bytes(bytes))), _) => bytes.len() + 4,
            _ if self.id == FILE => task.path().len() + 4,
            (_, Some(default)) => default.to_data().get_slice_memory_size().unwrap_or(0),
            _ => self.data_type.primitive_width().unwrap_or(4),
        };
        own + self.children.iter().map(|child| child.filled_bytes(task)).sum::<usize>()
    }

    fn has_constant(&self, task: &Task) -> bool {
        task.constant(self.id).is_some() || self.children.iter().any(|child| child.has_constant(task))
    }
}

/// A struct's default has all of its fields, and a nested column wants one.
fn narrowed(default: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let (Some(whole), DataType::Struct(fields)) = (default.as_struct_opt(), wanted) else { return Ok(default.clone()) };
    let part = |field: &FieldRef| {
        let part = whole.column_by_name(field.name()).ok_or_else(|| Error::internal("a default lacks a field"))?;
        narrowed(part, field.data_type())
    };
    let parts = fields.iter().map(part).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), parts, whole.nulls().cloned(), whole.len())?))
}

fn list_parts(array: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef, Option<NullBuffer>) {
    match array.as_map_opt() {
        Some(map) => (map.offsets().clone(), Arc::new(map.entries().clone()), map.nulls().cloned()),
        None => {
            (array.as_list::<i32>().offsets().clone(), array.as_list::<i32>().values().clone(), array.nulls().cloned())
        }
    }
}
