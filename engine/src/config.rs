//! The configuration file, and the variables that override it.

use std::{collections::BTreeMap, path::Path};

use scanfleet_coordinator::{CatalogConfig, CoordinatorOptions, TokenConfig};
use scanfleet_protocol::{Error, Result, Tuning};
use scanfleet_storage::StoreOptions;
use serde::Deserialize;
use toml::{Table, Value};

const PREFIX: &str = "SCANFLEET_";
const SEPARATOR: &str = "__";
const LIST_KEYS: [&str; 2] = ["prefixes", "tables"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    catalogs: BTreeMap<String, CatalogConfig>,
    stores: BTreeMap<String, Table>,
    pub tokens: BTreeMap<String, TokenConfig>,
    pub tuning: Tuning,
}

impl Config {
    /// Without a path, reads the file that `SCANFLEET_CONFIG` names, if any.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let named = std::env::var_os("SCANFLEET_CONFIG").filter(|path| !path.is_empty()).map(std::path::PathBuf::from);
        let path = path.or(named.as_deref());
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let text = path.map_or(Ok(String::new()), std::fs::read_to_string).map_err(Error::invalid);
        let source = path.map_or("the configuration".into(), |path| format!("configuration {}", path.display()));
        text.and_then(|text| Self::parse(&text, variables)).map_err(|error| error.context(source))
    }

    /// Errors say where, and quote no line or value, which could be a secret.
    fn parse(text: &str, variables: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.matches('\n').count() + 1);
            Error::invalid(format!("line {line}: {}", error.message()))
        })?;
        for (name, value) in variables {
            if let Some(path) = name.strip_prefix(PREFIX).filter(|path| path.contains(SEPARATOR)) {
                set(&mut table, &path.to_lowercase(), value)
                    .ok_or_else(|| Error::invalid(format!("{name} names no key")))?;
            }
        }
        table.try_into().map_err(|error: toml::de::Error| {
            let message = error.to_string().trim().replace('\n', " ");
            let without_value = message.split_once(", expected").filter(|(found, _)| found.starts_with("invalid"));
            Error::invalid(
                without_value
                    .map_or(message.clone(), |(_, expected)| format!("a value is not valid, expected{expected}")),
            )
        })
    }

    pub fn stores(&self) -> BTreeMap<String, StoreOptions> {
        let text = |(key, value): (&String, &Value)| {
            (key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
        };
        self.stores.iter().map(|(prefix, options)| (prefix.clone(), options.iter().map(text).collect())).collect()
    }

    pub fn coordinator_options(&self) -> CoordinatorOptions {
        CoordinatorOptions { catalogs: self.catalogs.clone(), tuning: self.tuning, ..CoordinatorOptions::default() }
    }
}

fn set(root: &mut Table, path: &str, text: String) -> Option<()> {
    let (parents, key) = path.rsplit_once(SEPARATOR)?;
    let mut table = root;
    for parent in parents.split(SEPARATOR) {
        // A variable's name has no letter case and no hyphen, and a catalog's may.
        let known = table.keys().find(|name| name.to_lowercase().replace('-', "_") == parent).cloned();
        table = table
            .entry(known.unwrap_or_else(|| parent.into()))
            .or_insert_with(|| Table::new().into())
            .as_table_mut()?;
    }
    let value = match () {
        () if parents == "tuning" => text.parse().unwrap_or(Value::String(text)),
        () if LIST_KEYS.contains(&key) => text.split(',').map(str::trim).collect::<Vec<_>>().into(),
        () => Value::String(text),
    };
    table.insert(key.into(), value);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config> {
        Config::parse(text, variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))
    }

    #[test]
    fn a_variable_overrides_the_file() {
        let config =
            parse("\u{feff}[tuning]\r\nbatch_rows = 5\r\nslice_rows = 6\r\n", &[("SCANFLEET_TUNING__BATCH_ROWS", "7")])
                .unwrap();
        assert_eq!((config.tuning.batch_rows(), config.tuning.slice_rows()), (7, 6));
    }

    #[test]
    fn a_mistake_is_located_and_no_secret_is_quoted() {
        for (text, cause) in [
            ("[catalogs.prod]\nuri = 'x'\ntokn = 'hunter2'", "`tokn`"),
            ("[catalogs.prod]\ntoken = hunter2", "line 2"),
            ("[tokens]\nalice = 'hunter2'", "tokens.alice"),
        ] {
            let message = parse(text, &[]).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
