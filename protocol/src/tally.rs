use std::collections::HashSet;

use crate::{
    BatchMetadata, Chunk, Output, Payload, Stats, digest,
    wire::{Cursor, Usage},
};

/// A stream's cursor and statistics, as its runs' outputs advance them.
pub struct Tally {
    pub cursor: Cursor,
    pub stats: Stats,
    /// Hashes of a worker's id and of a delete file that it read.
    delete_files: HashSet<(u64, u64)>,
}

impl Tally {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, stats: Stats::default(), delete_files: HashSet::new() }
    }

    pub fn add_usage(&mut self, worker: &str, usage: Usage) {
        self.stats.data_bytes_read += usage.data_bytes;
        self.stats.delete_bytes_read += usage.delete_bytes;
        self.delete_files.extend(usage.delete_files.into_iter().map(|file| (digest(worker), file)));
        self.stats.delete_files_read = self.delete_files.len() as u64;
    }

    /// Moves past an output.
    pub fn chunk(&mut self, output: Output) -> Chunk {
        (self.cursor.task, self.cursor.position) = (output.progress.task, output.progress.position);
        self.cursor.rows += output.rows();
        self.stats.rows += output.rows();
        let runs = output.progress.runs.iter().map(|run| (run.task, run.rows)).collect();
        Chunk { payload: output.payload, metadata: BatchMetadata { cursor: self.cursor, runs, stats: self.stats } }
    }

    /// The chunk that ends the stream.
    pub fn finish(&mut self, payload: Option<Payload>) -> Chunk {
        (self.cursor.task, self.cursor.position, self.cursor.finished) = (self.cursor.end, 0, true);
        Chunk { payload, metadata: BatchMetadata { cursor: self.cursor, runs: Vec::new(), stats: self.stats } }
    }
}
