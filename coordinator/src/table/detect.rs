//! Finds out what kind of table a path or URL holds.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use scanfleet_protocol::{Error, Result};
use scanfleet_storage::{Files, Location, PathParts};

use super::{MetadataCache, Table, When, delta, iceberg, parquet};

pub async fn open_path(files: Files, cache: Arc<MetadataCache>, table: &str, when: &When) -> Result<Box<dyn Table>> {
    let url = normalized(table)?;
    let at_url = |error: Error| error.context(&url);
    files.authorize(&url).map_err(at_url)?;
    if url.ends_with(".json") || url.ends_with(".json.gz") {
        return iceberg::open_file(files, cache, url, when).await;
    }
    let (log, metadata) = (format!("{url}/_delta_log"), format!("{url}/metadata"));
    let (file, has_log, has_metadata) =
        tokio::join!(files.stat(&url), files.has_entries(&log), files.has_entries(&metadata));
    // Iceberg metadata beside a Delta log is converted from it, and may lag.
    if has_log == Ok(true) {
        return delta::open(files, url, when).await;
    }
    if let Ok(Some(file)) = file {
        return parquet::open(files, url, Some(file), when).await;
    }
    has_log.map_err(at_url)?;
    if has_metadata.map_err(at_url)?
        && let Some(newest) = iceberg::newest_metadata(&files, &metadata).await?
    {
        return iceberg::open_file(files, cache, newest, when).await;
    }
    refuse_part_of_a_table(&files, cache, &url).await?;
    parquet::open(files, url, None, when).await
}

/// A table's directories also hold files that it has removed, and rows that it has deleted.
async fn refuse_part_of_a_table(files: &Files, cache: Arc<MetadataCache>, url: &str) -> Result<()> {
    let mut root = url;
    while let Some((parent, _)) = root.rsplit_once('/').filter(|(_, name)| name.contains('=')) {
        root = parent;
    }
    let inside = |what, root| {
        Error::invalid(format!("{url} is part of the {what} table {root}; scan that, with a filter if need be"))
    };
    if root != url && files.has_entries(&format!("{root}/_delta_log")).await == Ok(true) {
        return Err(inside("Delta", root));
    }
    if let Some(root) = root.strip_suffix("/data")
        && let Ok(Some(newest)) = iceberg::newest_metadata(files, &format!("{root}/metadata")).await
    {
        let history = iceberg::open_file(files.clone(), cache, newest, &When::Newest).await?.snapshots().await?;
        let has_only_appends = history.first().is_some_and(|first| first.parent.is_none())
            && history.iter().all(|commit| commit.operation == "append");
        if !has_only_appends {
            return Err(inside("Iceberg", root));
        }
    }
    Ok(())
}

/// An absolute path or a URL, with no slash at its end.
fn normalized(table: &str) -> Result<String> {
    // Only in a `file:` URL that a person gives do escapes stand for other characters.
    let decoded = match PathParts::of(table).file_system {
        "file:" => percent_decode_str(table).decode_utf8().map_err(Error::invalid)?,
        _ => table.into(),
    };
    Ok(match Location::parse(&decoded)? {
        Location::Local(path) => path.to_string_lossy().trim_end_matches('/').to_owned(),
        Location::Remote { .. } => decoded.trim_end_matches('/').to_owned(),
    })
}
