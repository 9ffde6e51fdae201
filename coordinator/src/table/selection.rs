//! A request's columns and filter, bound to a table.

use arrow::datatypes::{FieldRef, SchemaRef};
use scanfleet_predicate::{Bounds, Predicate, Verdict, select_column};
use scanfleet_protocol::{
    Error, Result,
    api::ScanRequest,
    column::{Column, FieldExt, output_schema},
    metadata_columns,
    wire::{scan_spec::Mode, task::Matches},
};

use super::Pinned;

pub struct Selection {
    pub mode: Mode,
    pub outputs: Vec<Column>,
    pub filter: Option<Predicate>,
}

impl Selection {
    pub fn bind(request: &ScanRequest, table: &Pinned) -> Result<Self> {
        let changelog = request.changes_from.iter().flat_map(|_| metadata_columns::changelog());
        let changelog: Vec<FieldRef> = changelog.map(Into::into).collect();
        let identity = metadata_columns::row_identity().map(FieldRef::from);
        // A name is looked up in order, so a table's own column hides a metadata column.
        let fields = [&table.columns[..], &identity, &table.metadata_columns, &changelog].concat();

        let mut outputs: Vec<_> = match request.columns.as_slice() {
            [] => table.columns.iter().map(Column::top_level).collect(),
            names => names.iter().map(|name| select_column(&fields, name)).collect::<Result<_>>()?,
        };
        let mut seen = hashbrown::HashSet::new();
        if let Some(repeated) = outputs.iter().find(|column| !seen.insert(column.id())) {
            return Err(Error::invalid(format!("column {:?} is selected twice", repeated.name())));
        }
        outputs.extend(changelog.iter().map(Column::top_level).filter(|column| !seen.contains(&column.id())));

        let mode = match request {
            ScanRequest { masks: true, .. } => Mode::Masks,
            ScanRequest { count: true, .. } => Mode::Count,
            _ => Mode::Rows,
        };
        if mode != Mode::Rows {
            // A count is of the rows that the same scan returns, and this column changes which those are.
            outputs.retain(|column| column.id() == metadata_columns::DELETED);
        }
        let filter = request.filter.as_deref().map(|sql| Predicate::bind(sql, &fields)).transpose()?;
        Ok(Self { mode, outputs, filter })
    }

    pub fn schema(&self) -> SchemaRef {
        match self.mode {
            Mode::Rows => output_schema(&self.outputs),
            Mode::Count => metadata_columns::count_schema(),
            Mode::Masks => metadata_columns::masks_schema(),
        }
    }

    pub fn filter_columns(&self) -> &[Column] {
        self.filter.as_ref().map_or(&[], Predicate::columns)
    }

    /// Whether a task must be able to produce this field.
    pub fn uses(&self, id: i32) -> bool {
        let has = |column: &Column| {
            column.path().iter().any(|field| field.id() == id)
                || Column::find(std::slice::from_ref(column.field()), id).is_some()
        };
        self.outputs.iter().chain(self.filter_columns()).any(has)
    }

    /// Which rows within these bounds the filter keeps.
    pub fn matches(&self, bounds: impl FnMut(&Column) -> Bounds) -> Matches {
        let Some(filter) = &self.filter else { return Matches::All };
        match filter.prune(&filter.columns().iter().map(bounds).collect::<Vec<_>>()) {
            Verdict::NoRow => Matches::None,
            Verdict::SomeRows => Matches::Some,
            Verdict::EveryRow => Matches::All,
        }
    }

    /// Masks report every file's deletes, whatever the filter says.
    pub fn prunes(&self, matches: Matches) -> bool {
        matches == Matches::None && self.mode != Mode::Masks
    }
}
