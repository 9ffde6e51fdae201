//! From the names that people type to columns.

use arrow::datatypes::{DataType, FieldRef};
use scanfleet_protocol::{Error, Result, column::Column};

const LISTED_NAMES: usize = 20;

/// One part of a dotted name.
pub(crate) struct Name<'a> {
    pub text: &'a str,
    pub quoted: bool,
}

/// Resolves an entry of a column list: a column's name as it is, or a path such as `address.city`.
pub fn select_column(fields: &[FieldRef], name: &str) -> Result<Column> {
    let whole = resolve(fields, &[Name { text: name, quoted: false }]);
    let path: Vec<_> = name
        .trim()
        .split('.')
        .map(|part| match part.strip_prefix('"').and_then(|part| part.strip_suffix('"')) {
            Some(text) => Name { text, quoted: true },
            None => Name { text: part, quoted: false },
        })
        .collect();
    whole.or_else(|_| resolve(fields, &path)).map_err(|(_, message)| Error::invalid(message))
}

/// On failure, returns the index of the part at fault and a message.
pub(crate) fn resolve(fields: &[FieldRef], path: &[Name]) -> Result<Column, (usize, String)> {
    let mut column: Option<Column> = None;
    for (index, name) in path.iter().enumerate() {
        column = Some(match &column {
            None => Column::top_level(find(fields, name).map_err(|message| (index, message))?),
            Some(parent) => match parent.data_type() {
                DataType::Struct(children) => parent.child(find(children, name).map_err(|message| (index, message))?),
                _ => return Err((index, format!("column {:?} is not a struct, so it has no fields", parent.name()))),
            },
        });
    }
    column.ok_or((0, "expected a column".into()))
}

fn find<'a>(fields: &'a [FieldRef], name: &Name) -> Result<&'a FieldRef, String> {
    if let Some(field) = fields.iter().find(|field| field.name() == name.text) {
        return Ok(field);
    }
    let lowercase = name.text.to_lowercase();
    let alike: Vec<_> = fields.iter().filter(|field| field.name().to_lowercase() == lowercase).collect();
    match alike.as_slice() {
        [field] if !name.quoted => Ok(field),
        [a, b, ..] if !name.quoted => {
            Err(format!("column {:?} could be {:?} or {:?}; spell it exactly", name.text, a.name(), b.name()))
        }
        _ => Err(unknown(fields, name)),
    }
}

fn unknown(fields: &[FieldRef], name: &Name) -> String {
    let typed: String = name.text.chars().take(200).collect();
    let lowercase = typed.to_lowercase();
    let distance = |field: &&FieldRef| strsim::osa_distance(&field.name().to_lowercase(), &lowercase);
    let hint = match fields.iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= typed.len().div_ceil(2) => format!("did you mean {:?}?", nearest.name()),
        _ => {
            let names: Vec<_> = fields.iter().take(LISTED_NAMES).map(|field| field.name().as_str()).collect();
            format!("the columns are {}{}", names.join(", "), if fields.len() > LISTED_NAMES { ", ..." } else { "" })
        }
    };
    let quotes = if name.quoted { " (text goes in single quotes)" } else { "" };
    format!("no column named {typed:?}{quotes}; {hint}")
}
