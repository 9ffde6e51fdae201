use std::{fmt, sync::LazyLock};

use crate::{
    Value,
    wire::{Assignment, ColumnBounds, Credential, DeleteFile, Deletes, File, Task},
};

static NO_FILE: LazyLock<File> = LazyLock::new(File::default);
static NO_DELETES: LazyLock<Deletes> = LazyLock::new(Deletes::default);

/// A hash that is the same in every process and release.
pub fn digest(bytes: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes.as_ref())
}

impl File {
    /// Tells this file from any other, and from another version of itself.
    pub fn digest(&self) -> u64 {
        let seed = digest(&self.etag) ^ self.size ^ self.rows.unwrap_or(0).rotate_left(32);
        xxhash_rust::xxh3::xxh3_64_with_seed(self.url.as_bytes(), seed)
    }
}

impl Task {
    pub fn file(&self) -> &File {
        self.file.as_ref().unwrap_or(&NO_FILE)
    }

    pub fn deletes(&self) -> &Deletes {
        self.deletes.as_ref().unwrap_or(&NO_DELETES)
    }

    /// The file's path as the table's metadata spells it.
    pub fn path(&self) -> &str {
        if self.recorded_path.is_empty() { &self.file().url } else { &self.recorded_path }
    }

    pub fn bytes(&self) -> u64 {
        self.end.unwrap_or(self.file().size).saturating_sub(self.start)
    }

    pub fn is_whole_file(&self) -> bool {
        self.start == 0 && self.end.is_none()
    }

    /// False only when bounds prove that one of an equality file's key columns cannot match.
    pub fn may_have_keys_of(&self, deletes: &DeleteFile) -> bool {
        let cannot_match = |keys: &ColumnBounds| {
            self.bounds.iter().any(|data| data.field_id == keys.field_id && data.is_disjoint(keys))
        };
        !deletes.bounds.iter().any(cannot_match)
    }

    /// The outer `None` is no constant, and the inner one a constant null.
    pub fn constant(&self, field_id: i32) -> Option<Option<Value>> {
        let constant = self.constants.iter().find(|constant| constant.field_id == field_id)?;
        Some(constant.value.as_ref().map(Value::from))
    }
}

impl Deletes {
    pub fn is_empty(&self) -> bool {
        self.position_files.is_empty() && self.vector.is_none() && self.equality.is_empty()
    }
}

impl DeleteFile {
    pub fn file(&self) -> &File {
        self.file.as_ref().unwrap_or(&NO_FILE)
    }
}

impl ColumnBounds {
    /// Whether no value of one column, null included, can equal a value of the other.
    fn is_disjoint(&self, other: &Self) -> bool {
        let below = |a: &Self, b: &Self| match (&a.upper, &b.lower) {
            (Some(upper), Some(lower)) => Value::from(upper) < Value::from(lower),
            _ => false,
        };
        let unbounded_match = (self.may_have_null && other.may_have_null) || (self.may_have_nan && other.may_have_nan);
        !unbounded_match && (below(self, other) || below(other, self))
    }
}

impl Assignment {
    /// The plan's index of the task after this assignment's last.
    pub fn end_task(&self) -> u32 {
        self.first_task.saturating_add(self.tasks.len() as u32)
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
