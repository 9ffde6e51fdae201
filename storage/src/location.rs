//! Paths and URLs as tables spell them. Percent escapes are literal here.

use std::{
    fmt,
    path::{Component, PathBuf},
};

use scanfleet_protocol::{Error, Result};

/// A path cut into the file system that it names, if any, and the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathParts<'a> {
    /// `s3://bucket`, `file:` for every spelling of the local one, or empty.
    pub file_system: &'a str,
    pub path: &'a str,
}

impl<'a> PathParts<'a> {
    pub fn of(text: &'a str) -> Self {
        let is_scheme =
            |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        let Some((scheme, rest)) =
            text.split_once(':').filter(|(scheme, rest)| rest.starts_with('/') && is_scheme(scheme))
        else {
            return Self { file_system: "", path: text };
        };
        let path = match rest.strip_prefix("//") {
            Some(authority) => &authority[authority.find('/').unwrap_or(authority.len())..],
            None => rest,
        };
        match &text[..text.len() - path.len()] {
            "file://" | "file://localhost" => Self { file_system: scheme_with_colon(text, scheme), path },
            file_system => Self { file_system, path },
        }
    }

    /// A path without a file system is resolved against the other's.
    pub fn shares_file_system(&self, other: &Self) -> bool {
        self.file_system.is_empty() || other.file_system.is_empty() || self.file_system == other.file_system
    }

    /// The paths, without file system, that can lie between these bounds. `None` if the bounds do not tell.
    pub fn range(lower: &'a [u8], upper: &'a [u8]) -> Option<(&'a str, &'a str)> {
        let (lower, upper) = (str::from_utf8(lower).ok()?, str::from_utf8(upper).ok()?);
        let (first, last) = (Self::of(lower).path, Self::of(upper).path);
        let (start, end) = (&lower[..lower.len() - first.len()], &upper[..upper.len() - last.len()]);
        // A bound that was cut short inside its file system, such as `file:/` for `file:///x`, says nothing of paths.
        let whole = |path: &str| start.is_empty() || path.len() > 1;
        let rooted_alike = first.starts_with('/') == last.starts_with('/');
        let may_be_scheme = start.is_empty() && !first.contains('/');
        (start == end && rooted_alike && !may_be_scheme && whole(first) && whole(last) && first <= last)
            .then_some((first, last))
    }
}

fn scheme_with_colon<'a>(text: &'a str, scheme: &str) -> &'a str {
    &text[..=scheme.len()]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Absolute, but links and `..` are not resolved.
    Local(PathBuf),
    Remote {
        cloud: Cloud,
        bucket: String,
        key: String,
    },
}

impl Location {
    pub fn parse(url: &str) -> Result<Self> {
        let PathParts { file_system, path } = PathParts::of(url);
        if matches!(file_system, "" | "file:") {
            return std::path::absolute(path)
                .map(Self::Local)
                .map_err(|error| Error::invalid(format!("{url:?}: {error}")));
        }
        let (scheme, bucket) = file_system.split_once("://").unwrap_or((file_system, ""));
        let cloud = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" | "s3n" => Cloud::Aws,
            "gs" | "gcs" => Cloud::Google,
            "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" => Cloud::Azure,
            _ => {
                let known = "local paths, file:, s3:, s3a:, gs:, az:, abfs[s]: and wasb[s]:";
                return Err(Error::unsupported(format!("cannot read from {scheme}://; scanfleet reads {known}")));
            }
        };
        // The name becomes part of a host name or URL, where other characters could redirect a signed request.
        let is_plain = |byte: u8| {
            byte.is_ascii_alphanumeric() || b"-._$".contains(&byte) || (byte == b'@' && cloud == Cloud::Azure)
        };
        if bucket.is_empty() || bucket.starts_with('.') || !bucket.bytes().all(is_plain) {
            return Err(Error::invalid(format!(
                "the {scheme}:// URL has no valid bucket name; keys do not go in URLs"
            )));
        }
        Ok(Self::Remote { cloud, bucket: bucket.into(), key: path.trim_matches('/').into() })
    }

    /// Whether `url` is in an object store.
    pub fn is_remote(url: &str) -> bool {
        matches!(Self::parse(url), Ok(Self::Remote { .. }))
    }

    /// Follows links and `..` as far as the path exists.
    pub(crate) fn resolved(self) -> Self {
        let Self::Local(path) = self else { return self };
        let Some((mut real, rest)) =
            path.ancestors().find_map(|base| base.canonicalize().ok().zip(path.strip_prefix(base).ok()))
        else {
            return Self::Local(path);
        };
        // `missing/../link` does not exist either, and must not be shortened to something that does.
        real.extend(rest.components().take_while(|part| *part != Component::ParentDir));
        Self::Local(real)
    }

    /// Compares whole path segments, so `/data` does not contain `/database`.
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(prefix), Self::Local(path)) => path.starts_with(prefix),
            (
                Self::Remote { cloud, bucket, key: prefix },
                Self::Remote { cloud: other_cloud, bucket: other_bucket, key },
            ) => {
                let below = key
                    .strip_prefix(prefix)
                    .is_some_and(|rest| prefix.is_empty() || rest.is_empty() || rest.starts_with('/'));
                (cloud, bucket) == (other_cloud, other_bucket) && below
            }
            _ => false,
        }
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Aws => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_local_file_is_one_path() {
        for url in ["/t/a%20b", "file:/t/a%20b", "file:///t/a%20b", "file://localhost/t/a%20b"] {
            assert_eq!(Location::parse(url).unwrap(), Location::Local("/t/a%20b".into()));
            assert!(PathParts::of(url).shares_file_system(&PathParts::of("file:/x")));
        }
    }

    #[test]
    fn two_buckets_are_never_one_file_system() {
        let parts = PathParts::of;
        assert!(parts("/t/a").shares_file_system(&parts("hdfs://host:1/t/a")));
        assert!(!parts("s3://one/t/a").shares_file_system(&parts("s3://two/t/a")));
        assert_eq!(parts("data/ts=10:/x").path, "data/ts=10:/x");
    }

    #[test]
    fn doubtful_bounds_give_no_range() {
        let range = |lower: &'static str, upper: &'static str| PathParts::range(lower.as_bytes(), upper.as_bytes());
        assert_eq!(range("s3://b/t/a", "s3://b/t/c"), Some(("/t/a", "/t/c")));
        for (lower, upper) in [
            ("s3://b/t/c", "s3://b/t/a"),
            ("s3://a/t/a", "s3://b/t/c"),
            ("hdfs://localhost", "hdfs://localhosu"),
            ("/t/a", "file:/t/c"),
            ("file:/t/a", "file:///t/c"),
            ("hdf", "hdg"),
        ] {
            assert_eq!(range(lower, upper), None, "{lower}..{upper}");
        }
    }

    #[test]
    fn keys_in_a_url_are_refused_without_being_repeated() {
        assert!(!Location::parse("s3://key:secret@bucket/t").unwrap_err().message.contains("secret"));
    }
}
