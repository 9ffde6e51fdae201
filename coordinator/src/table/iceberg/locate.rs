//! Where a table's files are, for a table that is read without a catalog.

use scanfleet_protocol::{Error, ErrorKind, FileRole, Result, ResultExt};
use scanfleet_storage::{Files, Location, PathParts};

use super::metadata::Metadata;

const HINT_BYTES: usize = 4096;
const SUFFIXES: [&str; 3] = [".gz.metadata.json", ".metadata.json.gz", ".metadata.json"];
const CANDIDATES_LISTED: usize = 10;

/// The current metadata file in a table's metadata directory. `None` if nothing there is Iceberg's.
pub async fn newest_metadata(files: &Files, directory: &str) -> Result<Option<String>> {
    let hint_url = format!("{directory}/version-hint.text");
    let hint = match files.read(&hint_url, HINT_BYTES).await {
        Err(error) if error.kind == ErrorKind::NotFound => String::new(),
        hint => String::from_utf8_lossy(&hint.in_file(FileRole::TableMetadata, &hint_url)?)
            .trim_matches(['\u{feff}', ' ', '\t', '\r', '\n'])
            .into(),
    };
    if hint.is_empty() {
        return newest_listed(files, directory).await;
    }
    let stem = SUFFIXES.iter().find_map(|suffix| hint.strip_suffix(suffix)).unwrap_or(&hint);
    let number = stem.strip_prefix('v').unwrap_or(stem).parse::<u64>().ok();
    let mut stems = number.map(|number| format!("v{number}")).into_iter().chain([stem.to_owned()]);
    let mut newest = None;
    while newest.is_none()
        && let Some(stem) = stems.next()
    {
        newest = find(files, directory, &stem).await?;
    }
    let missing = || {
        let named = number.map_or(stem.into(), |number| format!("v{number}"));
        Error::not_found(format!(
            "{} {directory}/{named}.metadata.json: the file does not exist, but {hint_url} names it",
            FileRole::TableMetadata
        ))
    };
    let mut newest = newest.ok_or_else(missing)?;
    // The hint is written after the commit, so it can be behind.
    for later in number.into_iter().flat_map(|number| number.saturating_add(1)..u64::MAX) {
        let Some(found) = find(files, directory, &format!("v{later}")).await? else { break };
        newest = found;
    }
    Ok(Some(newest))
}

async fn find(files: &Files, directory: &str, stem: &str) -> Result<Option<String>> {
    let urls = SUFFIXES.map(|suffix| format!("{directory}/{stem}{suffix}"));
    let found = futures::future::join_all(urls.iter().map(|url| files.stat(url))).await;
    for (url, found) in urls.into_iter().zip(found) {
        if found.in_file(FileRole::TableMetadata, &url)?.is_some() {
            return Ok(Some(url));
        }
    }
    Ok(None)
}

async fn newest_listed(files: &Files, directory: &str) -> Result<Option<String>> {
    let listed = files.list(directory).await.map_err(|error| error.context(directory))?;
    if !listed
        .iter()
        .any(|file| SUFFIXES.iter().chain(&[".avro", "hint.text"]).any(|suffix| file.name.ends_with(suffix)))
    {
        return Ok(None);
    }
    let is_metadata = |name: &String| {
        !name.starts_with('.') && !name.contains('/') && SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
    let version = |name: &str| name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u64>().ok();
    let mut names: Vec<_> =
        listed.into_iter().map(|file| file.name).filter(is_metadata).map(|name| (version(&name), name)).collect();
    names.sort_unstable_by(|a, b| b.cmp(a));
    let newest = match names.as_slice() {
        [] => return Err(Error::not_found(format!("{directory} has no *.metadata.json file"))),
        [(_, only)] => only,
        [(first, newest), (second, _), ..] if first > second && names.iter().all(|(version, _)| version.is_some()) => {
            newest
        }
        _ => {
            let names: Vec<_> = names.iter().take(CANDIDATES_LISTED).map(|(_, name)| name.as_str()).collect();
            return Err(Error::invalid(format!(
                "{directory} has no version hint and no single newest file; name one of {}",
                names.join(", ")
            )));
        }
    };
    if names.len() > 1 {
        tracing::warn!("{directory} has no version hint; reading {newest}, which has the highest version");
    }
    Ok(Some(format!("{directory}/{newest}")))
}

/// Finds the files of a table that was copied or moved.
#[derive(Default)]
pub struct Relocation(Option<Moved>);

struct Moved {
    recorded: String,
    actual: String,
}

impl Relocation {
    pub fn new(metadata: &Metadata, found_at: &str) -> Self {
        let recorded = metadata.location.trim_end_matches('/');
        let actual = found_at.rsplit_once('/').and_then(|(directory, _)| directory.strip_suffix("/metadata"));
        let has_moved = |actual: &&str| {
            let is_there = Location::parse(recorded).is_ok_and(|recorded| Location::parse(actual) == Ok(recorded));
            let kept_apart = metadata.properties.get("write.metadata.path").and_then(|path| path.as_str());
            !is_there && kept_apart.is_none_or(|path| below(path, recorded).is_some())
        };
        Self(actual.filter(has_moved).map(|actual| Moved { recorded: recorded.into(), actual: actual.into() }))
    }

    pub fn resolve(&self, path: &str) -> String {
        let moved =
            self.0.as_ref().and_then(|moved| Some(format!("{}/{}", moved.actual, below(path, &moved.recorded)?)));
        moved.unwrap_or_else(|| path.into())
    }
}

/// The rest of `path`, if it is under `directory`.
fn below<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let (path, directory) = (PathParts::of(path), PathParts::of(directory));
    let is_one_bucket = |a: &str, b: &str| {
        a.split_once("://").is_some_and(|(_, bucket)| b.split_once("://").is_some_and(|(_, other)| bucket == other))
    };
    if !path.shares_file_system(&directory) && !is_one_bucket(path.file_system, directory.file_system) {
        return None;
    }
    match directory.path.trim_start_matches("./") {
        "." | "" if !path.path.starts_with('/') => Some(path.path.trim_start_matches("./")),
        prefix => path
            .path
            .trim_start_matches("./")
            .strip_prefix(prefix)?
            .strip_prefix('/')
            .map(|rest| rest.trim_start_matches('/')),
    }
}
