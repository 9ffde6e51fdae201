use std::fmt::{self, Display};

use arrow::error::ArrowError;
use tonic::{Code, Status, metadata::MetadataValue};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Marks a status as one of ours. One without it came from the transport.
const KIND_HEADER: &str = "scanfleet-error";
/// gRPC clients refuse trailers of more than 8 KB, and percent-encoding can triple a message.
const MAX_STATUS_BYTES: usize = 2400;

/// Errors grouped by what the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or the configuration is wrong.
    Invalid,
    /// A table, snapshot, file or job does not exist.
    NotFound,
    Unauthenticated,
    Denied,
    /// The table uses a feature that scanfleet does not read.
    Unsupported,
    /// A file is corrupt, or contradicts the table's metadata.
    Data,
    /// The table changed under a cursor or a running scan.
    Changed,
    /// A store or catalog kept failing after its own retries.
    Storage,
    /// A stated limit was exceeded.
    Limit,
    Cancelled,
    /// A member could not be reached. Only this kind is retried.
    Unavailable,
    Internal,
}

const CODES: [(ErrorKind, Code); 12] = [
    (ErrorKind::Invalid, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::Denied, Code::PermissionDenied),
    (ErrorKind::Unsupported, Code::Unimplemented),
    (ErrorKind::Data, Code::DataLoss),
    (ErrorKind::Changed, Code::FailedPrecondition),
    (ErrorKind::Storage, Code::Aborted),
    (ErrorKind::Limit, Code::ResourceExhausted),
    (ErrorKind::Cancelled, Code::Cancelled),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::Internal, Code::Internal),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn denied(message: impl Display) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn data(message: impl Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn limit(message: impl Display) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// An error with its causes, each said once.
    pub fn from_chain(kind: ErrorKind, error: &(dyn std::error::Error + 'static)) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self { kind, message }
    }

    /// Decoders panic on some corrupt input, so a panic counts as an error in the data.
    pub fn from_panic(payload: Box<dyn std::any::Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::data(format!("decoding failed: {}", text.unwrap_or("unknown cause")))
    }

    /// Whether a call failed on its way, as opposed to being refused by a server.
    pub fn is_broken_connection(status: &Status) -> bool {
        !status.metadata().contains_key(KIND_HEADER) && Self::from(status.clone()).kind == ErrorKind::Unavailable
    }

    /// Says what was being done.
    pub fn context(self, context: impl Display) -> Self {
        Self { kind: self.kind, message: format!("{context}: {}", self.message) }
    }
}

/// What a file is to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    TableMetadata,
    ManifestList,
    Manifest,
    DeltaLog,
    Data,
    PositionDeletes,
    EqualityDeletes,
    DeletionVector,
}

impl Display for FileRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TableMetadata => "table metadata",
            Self::ManifestList => "manifest list",
            Self::Manifest => "manifest",
            Self::DeltaLog => "Delta log",
            Self::Data => "data file",
            Self::PositionDeletes => "position delete file",
            Self::EqualityDeletes => "equality delete file",
            Self::DeletionVector => "deletion vector file",
        })
    }
}

pub trait ResultExt<T> {
    /// Names the file that an error is about, and its role.
    fn in_file(self, role: FileRole, url: &str) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn in_file(self, role: FileRole, url: &str) -> Result<T> {
        self.map_err(|error| error.into().context(format_args!("{role} {url}")))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::data(error)
    }
}

impl From<Error> for Status {
    fn from(mut error: Error) -> Self {
        let code = CODES.iter().find(|(kind, _)| *kind == error.kind).map_or(Code::Internal, |(_, code)| *code);
        error.message.truncate(error.message.floor_char_boundary(MAX_STATUS_BYTES));
        let mut status = Status::new(code, error.message);
        status.metadata_mut().insert(KIND_HEADER, MetadataValue::from_static("1"));
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if status.metadata().contains_key(KIND_HEADER) {
            let kind = CODES.iter().find(|(_, code)| *code == status.code());
            return Self::new(kind.map_or(ErrorKind::Internal, |(kind, _)| *kind), status.message());
        }
        let kind = match status.code() {
            Code::Unimplemented => ErrorKind::Unsupported,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::Denied,
            Code::OutOfRange => ErrorKind::Limit,
            _ => ErrorKind::Unavailable,
        };
        match std::error::Error::source(&status) {
            Some(cause) => Self::from_chain(kind, cause),
            None if status.message().is_empty() => Self::new(kind, status.code()),
            None => Self::new(kind, status.message()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_grpc() {
        for (kind, _) in CODES {
            let error = Error::new(kind, "why");
            assert_eq!(Error::from(Status::from(error.clone())), error);
        }
    }

    #[test]
    fn a_broken_connection_is_retried_whatever_its_code() {
        for status in [Status::internal("h2 protocol error"), Status::cancelled("reset"), Status::unknown("eof")] {
            assert_eq!(Error::from(status).kind, ErrorKind::Unavailable);
        }
    }

    #[test]
    fn a_long_message_fits_a_trailer() {
        assert!(Status::from(Error::invalid("€".repeat(10_000))).message().len() <= MAX_STATUS_BYTES);
    }
}
