//! Deletion vectors. Neighbours in a file are fetched together, and each is parsed by its own task.

use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;
use scanfleet_codec::vector;
use scanfleet_protocol::{
    Error, FileRole, Result, ResultExt,
    wire::{Task, Vector},
};

use super::{Mask, cache::Reference, delete_file, slot::Slot};
use crate::pipeline::Context;

pub struct VectorSource {
    vector: Vector,
    /// A stored bitmap is as small as a parsed one, so the cache keeps the bytes. Absent for an inline vector.
    span: Option<(u32, Reference<Slot<Bytes>>)>,
}

impl VectorSource {
    pub fn reference(context: &Context, vector: &Vector) -> Result<Self> {
        let span = |index| -> Result<_> {
            let file = delete_file(&context.work.assignment, index)?;
            let content = scanfleet_protocol::digest(
                [file.digest(), vector.span_start, vector.span_end].map(u64::to_le_bytes).as_flattened(),
            );
            Ok((
                index,
                context.work.worker.deletes.reference(context.reader.files.cache_scope(), content, Slot::default),
            ))
        };
        Ok(Self { vector: vector.clone(), span: vector.file.map(span).transpose()? })
    }

    pub async fn mask(&self, context: &Context, task: &Task) -> Result<Mask> {
        let Some((index, span)) = &self.span else {
            let mask = vector::decode_payload(&self.vector.inline).and_then(|mask| self.checked(mask, task));
            return mask.map_err(|error| error.context(format_args!("inline deletion vector of {}", task.file().url)));
        };
        let file = delete_file(&context.work.assignment, *index)?;
        let Vector { offset, length, span_start, span_end, .. } = self.vector;
        let fetch = |range: std::ops::Range<u64>| {
            let origin = context.reader.origin(file, FileRole::DeletionVector);
            async move {
                let bytes = origin.guard(origin.fetch(vec![range])).await?.pop().unwrap_or_default().bytes;
                Ok::<_, Error>((bytes.clone(), bytes.len() as u64))
            }
        };
        let decode = |stored: &[u8]| vector::decode(stored).and_then(|mask| self.checked(mask, task));
        let shared = span.load(span, &context.reader, || fetch(span_start..span_end)).await?;
        let own = offset.checked_sub(span_start).and_then(|start| shared.get(start as usize..)?.get(..length as usize));
        match own.map(decode) {
            Some(Ok(mask)) => Ok(mask),
            // The cache may hold damage that has been repaired since, and a failure must not be remembered.
            _ => decode(&fetch(offset..offset.saturating_add(length)).await?.0)
                .in_file(FileRole::DeletionVector, &file.url),
        }
    }

    fn checked(&self, mask: RoaringBitmap, task: &Task) -> Result<Mask> {
        if mask.len() != self.vector.cardinality {
            let stated = self.vector.cardinality;
            return Err(Error::data(format!("the vector has {} positions, but the table says {stated}", mask.len())));
        }
        if mask.max().zip(task.file().rows).is_some_and(|(last, rows)| u64::from(last) >= rows) {
            return Err(Error::data("the vector deletes a position past the end of its data file"));
        }
        Ok(Arc::new(mask))
    }
}
