//! The rights with which a plan's files are read, with a catalog's credentials kept fresh.

use scanfleet_protocol::{
    Result, now_ms,
    wire::{Access, Credential},
};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{CatalogTable, Loaded, Properties};

/// Even without credentials that expire sooner, the catalog is asked again, since it may have withdrawn the table.
const ASSUMED_LIFE_MS: i64 = 10 * 60_000;
/// Iceberg's names for a store's options, and object_store's.
const OPTIONS: [(&str, &str); 8] = [
    ("s3.access-key-id", "aws_access_key_id"),
    ("s3.secret-access-key", "aws_secret_access_key"),
    ("s3.session-token", "aws_session_token"),
    ("s3.endpoint", "aws_endpoint"),
    ("client.region", "aws_region"),
    ("s3.region", "aws_region"),
    ("gcs.oauth2.token", "google_bearer_token"),
    ("adls.auth.shared-key.account.key", "azure_storage_account_key"),
];

#[derive(Deserialize)]
pub struct StorageCredential {
    prefix: String,
    config: Properties,
}

pub struct Rights {
    table: Option<CatalogTable>,
    /// And when to renew it.
    access: Mutex<(Access, i64)>,
}

impl Rights {
    /// The process's own credentials, within the caller's prefixes.
    pub fn within(prefixes: Vec<String>) -> Self {
        Self { table: None, access: Mutex::new((Access { prefixes, ..Access::default() }, i64::MAX)) }
    }

    pub fn vended(table: CatalogTable, loaded: &Loaded) -> Self {
        let (credentials, renew_at) = credentials(loaded);
        // What was cached with vended keys is not served once the catalog stops vending them.
        let has_keys = credentials.iter().flat_map(|vended| vended.options.keys()).any(|name| !is_setting(name));
        let access = Access { scope: format!("{}/{has_keys}/", table.full_name()), prefixes: Vec::new(), credentials };
        Self { table: Some(table), access: Mutex::new((access, renew_at)) }
    }

    /// Keeps caches from serving the files of an earlier table that had the same names.
    pub fn for_table(mut self, identity: &str) -> Self {
        self.access.get_mut().0.scope += identity;
        self
    }

    pub async fn access(&self) -> Result<Access> {
        let (access, renew_at) = &mut *self.access.lock().await;
        if let Some(table) = self.table.as_ref().filter(|_| now_ms() >= *renew_at) {
            (access.credentials, *renew_at) = credentials(&table.load().await?);
        }
        Ok(access.clone())
    }

    /// After a store refused `used`. Returns whether there are other credentials to try.
    pub async fn renew(&self, used: &Access) -> bool {
        {
            let (access, renew_at) = &mut *self.access.lock().await;
            if access == used && !access.credentials.is_empty() {
                *renew_at = 0;
            }
        }
        self.access().await.is_ok_and(|renewed| renewed != *used)
    }
}

fn is_setting(name: &str) -> bool {
    name.ends_with("region") || name.ends_with("endpoint")
}

/// The name of the Azure storage account that holds the table.
fn account(loaded: &Loaded) -> Option<String> {
    #[derive(Deserialize)]
    struct Metadata {
        location: String,
    }

    let Metadata { location } = serde_json::from_str(loaded.metadata.get()).ok()?;
    Some(location.split_once('@')?.1.split(['.', '/']).next()?.into())
}

/// Also says when to renew them: halfway through their life, so that an assignment has time to use them.
fn credentials(loaded: &Loaded) -> (Vec<Credential>, i64) {
    let shared = loaded.config.clone().unwrap_or_default();
    let with_own_keys = |own: &Properties| {
        let settings = shared.iter().filter(|(key, _)| is_setting(key));
        settings.chain(own).map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let mut sources: Vec<(&str, Properties)> = vec![("", shared.clone())];
    sources.extend(
        loaded
            .storage_credentials
            .iter()
            .flatten()
            .map(|vended| (vended.prefix.as_str(), with_own_keys(&vended.config))),
    );

    let expiries = sources.iter().flat_map(|(_, properties)| properties).filter(|(key, _)| key.contains("expires-at"));
    let life = expiries
        .filter_map(|(_, time)| time.parse::<i64>().ok())
        .min()
        .map_or(ASSUMED_LIFE_MS, |time| time.saturating_sub(now_ms()));
    let credential = |(prefix, properties): &(&str, Properties)| {
        let known =
            OPTIONS.iter().filter_map(|(theirs, ours)| Some((ours.to_string(), properties.get(*theirs)?.clone())));
        let is_for_table = |host: &str| account(loaded).is_none_or(|account| host.split('.').next() == Some(&account));
        let signatures = properties.iter().filter(|(key, _)| {
            *key == "adls.sas-token" || key.strip_prefix("adls.sas-token.").is_some_and(is_for_table)
        });
        let options = known.chain(signatures.map(|(_, token)| ("azure_storage_sas_key".into(), token.clone())));
        Credential { prefix: prefix.to_string(), options: options.collect() }
    };
    let credentials: Vec<_> =
        sources.iter().map(credential).filter(|credential| !credential.options.is_empty()).collect();
    (credentials, now_ms().saturating_add(life.min(ASSUMED_LIFE_MS) / 2))
}
