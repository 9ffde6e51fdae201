//! Describes row groups and pages to the pruner.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, UInt64Array},
    datatypes::{DataType, Field, FieldRef},
};
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, statistics::StatisticsConverter},
    basic::Type as PhysicalType,
    file::metadata::ParquetMetaData,
};
use scanfleet_predicate::{Bounds, Predicate, Verdict};
use scanfleet_protocol::{Result, Value, metadata_columns};

use crate::{
    read::{Request, convert::convert},
    rows::Rows,
};

/// Where the bounds of one of the filter's columns come from.
enum Evidence {
    Stored { leaf: usize, field: FieldRef, wanted: DataType, may_have_nan: bool },
    Position,
    Fixed(Bounds),
}

pub struct Pruner<'a> {
    filter: &'a Predicate,
    metadata: &'a ParquetMetaData,
    evidence: Vec<Evidence>,
}

impl<'a> Pruner<'a> {
    /// The filter's columns come first among the request's.
    pub fn new(filter: &'a Predicate, request: &Request, footer: &'a ArrowReaderMetadata) -> Result<Self> {
        let (task, projection) = (request.task, request.columns[0].projection(footer.schema().fields())?);
        let evidence =
            filter.columns().iter().enumerate().map(|(index, column)| match (column.id(), projection.leaf(index)) {
                (metadata_columns::POSITION, _) => Evidence::Position,
                // Stored nulls are filled, so statistics do not describe the values.
                (metadata_columns::ROW_ID | metadata_columns::LAST_UPDATED_SEQUENCE_NUMBER, _) => {
                    Evidence::Fixed(Bounds::default())
                }
                (id, Some((leaf, field))) if task.constant(id).is_none() => {
                    let may_have_nan = !task.bounds.iter().any(|bounds| bounds.field_id == id && !bounds.may_have_nan);
                    Evidence::Stored { leaf, field, wanted: column.data_type().clone(), may_have_nan }
                }
                (id, None) if column.path().len() == 1 => {
                    Evidence::Fixed(task.constant(id).map_or_else(Bounds::default, Bounds::constant))
                }
                _ => Evidence::Fixed(Bounds::default()),
            });
        Ok(Self { filter, metadata: footer.metadata(), evidence: evidence.collect() })
    }

    /// The ranges of positions in a row group where rows may match.
    pub fn candidates(&self, group: usize, range: Range<u64>) -> Vec<Range<u64>> {
        let zones = |by_page| -> Vec<Zones> {
            self.evidence.iter().map(|evidence| self.zones(evidence, group, by_page)).collect()
        };
        match self.matching(&zones(false), range.clone()) {
            none if none.is_empty() || self.metadata.page_index().is_none() => none,
            _ => self.matching(&zones(true), range),
        }
    }

    fn zones(&self, evidence: &Evidence, group: usize, by_page: bool) -> Zones {
        match evidence {
            Evidence::Stored { leaf, field, wanted, may_have_nan } => {
                let source = Source { metadata: self.metadata, group, leaf: *leaf, field, wanted };
                let mut zones = source.zones(by_page);
                zones.iter_mut().for_each(|(_, bounds)| bounds.may_have_nan &= may_have_nan);
                zones
            }
            Evidence::Position => vec![(0, Bounds::default())],
            Evidence::Fixed(bounds) => vec![(0, bounds.clone())],
        }
    }

    /// Tries each stretch of rows in which no column starts a new zone.
    fn matching(&self, columns: &[Zones], range: Range<u64>) -> Vec<Range<u64>> {
        let rows = range.end - range.start;
        let mut cuts: Vec<u64> = columns.iter().flatten().map(|(start, _)| rows.min(*start)).chain([0, rows]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let stretches = cuts.windows(2).map(|pair| range.start + pair[0]..range.start + pair[1]);
        let may_match = |stretch: &Range<u64>| {
            let bounds = columns.iter().zip(&self.evidence).map(|(zones, evidence)| match evidence {
                Evidence::Position => {
                    Bounds::between(Some(Value::Int(stretch.start.into())), Some(Value::Int((stretch.end - 1).into())))
                }
                _ => zones[zones.partition_point(|(start, _)| *start <= stretch.start - range.start) - 1].1.clone(),
            });
            self.filter.prune(&bounds.collect::<Vec<_>>()) != Verdict::NoRow
        };
        stretches.filter(may_match).collect()
    }
}

/// The rows of `range` that are candidates. `None` if there are none.
pub fn select(range: Range<u64>, candidates: Option<&[Range<u64>]>) -> Option<Rows> {
    let Some(candidates) = candidates else { return (!range.is_empty()).then(|| Rows::all(range)) };
    let overlaps = candidates.iter().map(|other| range.start.max(other.start)..range.end.min(other.end));
    let parts: Vec<_> = overlaps.filter(|overlap| !overlap.is_empty()).map(Rows::all).collect();
    Some(Rows::concat(parts.first()?.start..parts.last()?.end(), &parts))
}

/// The bounds of a text column over some rows, counted from the start of their row group.
pub fn text_bounds(metadata: &ParquetMetaData, group: usize, leaf: usize, field: &Field, rows: Range<u64>) -> Bounds {
    let zones = Source { metadata, group, leaf, field, wanted: &DataType::Utf8 }.zones(true);
    let first = zones.partition_point(|(start, _)| *start <= rows.start) - 1;
    let zones = || zones[first..].iter().take_while(|(start, _)| *start < rows.end).map(|(_, bounds)| bounds);
    match zones().all(|bounds| bounds.lower.is_some() && bounds.upper.is_some()) {
        true => Bounds::between(
            zones().filter_map(|zone| zone.lower.clone()).min(),
            zones().filter_map(|zone| zone.upper.clone()).max(),
        ),
        false => Bounds::default(),
    }
}

/// Bounds, each with the row of the row group at which it starts to hold. The first starts at 0.
type Zones = Vec<(u64, Bounds)>;

struct Source<'a> {
    metadata: &'a ParquetMetaData,
    group: usize,
    leaf: usize,
    field: &'a Field,
    wanted: &'a DataType,
}

impl Source<'_> {
    /// Statistics that cannot be read count as absent.
    fn zones(&self, by_page: bool) -> Zones {
        let zones = self
            .converter()
            .and_then(|converter| by_page.then(|| self.pages(&converter)).flatten().or_else(|| self.chunk(&converter)));
        zones.unwrap_or_else(|| vec![(0, Bounds::default())])
    }

    fn converter(&self) -> Option<StatisticsConverter<'_>> {
        let file = self.metadata.file_metadata();
        let column = self.metadata.row_group(self.group).column(self.leaf);
        // Old writers compared bytes as signed, and INT96 has no order.
        let is_signed = matches!(column.column_type(), PhysicalType::INT32 | PhysicalType::INT64)
            && !self.field.data_type().is_unsigned_integer();
        let is_deprecated =
            !is_signed && column.statistics().is_some_and(|statistics| statistics.is_min_max_deprecated());
        if is_deprecated || column.column_type() == PhysicalType::INT96 {
            return None;
        }
        let converter = StatisticsConverter::from_column_index(self.leaf, self.field, file.schema_descr()).ok()?;
        Some(
            converter
                .with_missing_null_counts_as_zero(false)
                .with_column_orders(file.column_orders().map(Vec::as_slice)),
        )
    }

    fn chunk(&self, converter: &StatisticsConverter) -> Option<Zones> {
        let group = || [self.metadata.row_group(self.group)];
        let (lower, upper) = (converter.row_group_mins(group()).ok()?, converter.row_group_maxes(group()).ok()?);
        self.describe(&[0], lower, upper, converter.row_group_null_counts(group()).ok()?)
    }

    fn pages(&self, converter: &StatisticsConverter) -> Option<Zones> {
        let (index, group) = (self.metadata.page_index()?.as_ref(), [&self.group]);
        let pages = self.metadata.page_index_for_row_group(self.group);
        let starts: Vec<u64> =
            pages.page_locations(self.leaf)?.iter().map(|page| page.first_row_index as u64).collect();
        let (lower, upper) =
            (converter.data_page_mins(index, group).ok()?, converter.data_page_maxes(index, group).ok()?);
        self.describe(&starts, lower, upper, converter.data_page_null_counts(index, group).ok()?)
    }

    fn describe(&self, starts: &[u64], lower: ArrayRef, upper: ArrayRef, nulls: UInt64Array) -> Option<Zones> {
        let (lower, upper) = (convert(&lower, self.wanted).ok()?, convert(&upper, self.wanted).ok()?);
        if starts.first() != Some(&0)
            || !starts.is_sorted()
            || [lower.len(), upper.len(), nulls.len()] != [starts.len(); 3]
        {
            return None;
        }
        let zone = |(index, start): (usize, &u64)| {
            let end = starts.get(index + 1).copied().unwrap_or(self.metadata.row_group(self.group).num_rows() as u64);
            let bounds = Bounds::between(Value::at(&lower, index), Value::at(&upper, index));
            (*start, bounds.with_null_count(nulls.is_valid(index).then(|| nulls.value(index)), end.checked_sub(*start)))
        };
        Some(starts.iter().enumerate().map(zone).collect())
    }
}
