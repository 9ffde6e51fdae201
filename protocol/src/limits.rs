//! The stated limits. docs/limits.md lists them for users.

/// A request as JSON, and any message that a server accepts from a client.
pub const REQUEST_BYTES: usize = 16 << 20;
pub const FILTER_BYTES: usize = 8 << 20;
/// Levels of parentheses and `NOT`.
pub const FILTER_DEPTH: usize = 64;
/// Names, keywords and operators in a filter. Literals and commas do not count.
pub const FILTER_TERMS: usize = 10_000;
pub const IN_LIST_VALUES: usize = 500_000;
pub const STREAMS: u32 = 1024;
/// A job's request once deflated. etcd refuses a write of more than 1.5 MiB.
pub const JOB_REQUEST_BYTES: usize = 1 << 20;
pub const JOB_TTL_SECONDS: u32 = 30 * 24 * 3600;
/// One table metadata file, manifest list or manifest, once decompressed.
pub const METADATA_BYTES: usize = 1 << 30;
/// Levels of structs, lists and maps in a column.
pub const SCHEMA_DEPTH: usize = 32;
/// Masks are 32-bit bitmaps.
pub const ROWS_PER_FILE: u64 = u32::MAX as u64;
/// The rows of one Flight message. What is left of 4 MB holds its metadata.
pub const FRAME_BYTES: usize = 3_900_000;
/// A quiet stream sends an empty batch this often, since proxies reset idle ones.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(5);
/// Between members, where an assignment or a single huge row can exceed any client's limit.
pub const INTERNAL_MESSAGE_BYTES: usize = i32::MAX as usize;
