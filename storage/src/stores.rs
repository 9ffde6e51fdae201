//! One object_store client for each bucket and set of options.

use std::{collections::BTreeMap, str::FromStr, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use object_store::{
    BackoffConfig, ObjectMeta, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
};
use quick_cache::sync::Cache;
use scanfleet_protocol::{Error, ErrorKind, Result, wire::Credential};

use crate::{Location, location::Cloud};

/// object_store's option names, such as `endpoint` and `access_key_id`, and their values.
pub type StoreOptions = BTreeMap<String, String>;

const CLIENTS_KEPT: usize = 256;
const LIST_ATTEMPTS: usize = 5;
/// `allow_http` has an effect only when an endpoint starts with `http://`, which is explicit enough.
const DEFAULTS: [(&str, &str); 3] = [("allow_http", "true"), ("read_timeout", "15s"), ("timeout", "120s")];
const SECRET_WORDS: [&str; 5] = ["key", "secret", "token", "sas", "credential"];
const AZURE_HOSTS: [&str; 2] = [".core.windows.net", ".fabric.microsoft.com"];

pub(crate) struct Store {
    pub client: Arc<dyn ObjectStore>,
    secrets: Vec<String>,
}

pub(crate) struct Stores {
    configured: Vec<(Location, StoreOptions)>,
    mounts: BTreeMap<String, Arc<Store>>,
    clients: Cache<(Cloud, String, StoreOptions), Arc<Store>>,
}

impl Stores {
    pub fn new(
        configured: BTreeMap<String, StoreOptions>,
        mounts: BTreeMap<String, Arc<dyn ObjectStore>>,
    ) -> Result<Self> {
        let checked = |(prefix, options): (String, StoreOptions)| {
            let location = Location::parse(&prefix)?;
            let Location::Remote { cloud, .. } = location else {
                return Err(Error::invalid(format!("store {prefix:?} must be a URL such as s3://bucket")));
            };
            match options.keys().find(|key| !is_option(cloud, key)) {
                Some(key) => Err(Error::invalid(format!("store {prefix:?} has the unknown key `{key}`"))),
                None => Ok((location, options)),
            }
        };
        Ok(Self {
            configured: configured.into_iter().map(checked).collect::<Result<_>>()?,
            mounts: mounts.into_iter().map(|(url, client)| (url, Arc::new(Store::open(client)))).collect(),
            clients: Cache::new(CLIENTS_KEPT),
        })
    }

    pub fn get(&self, cloud: Cloud, bucket: &str, key: &str, vended: &[Credential]) -> Result<Arc<Store>> {
        if let Some(mounted) = self.mounts.get(&format!("{cloud}://{bucket}")) {
            return Ok(mounted.clone());
        }
        let location = Location::Remote { cloud, bucket: bucket.into(), key: key.into() };
        let containing = self.configured.iter().filter(|(prefix, _)| prefix.contains(&location));
        let configured = containing.reduce(|longest, other| if longest.0.contains(&other.0) { other } else { longest });
        // A catalog's prefix can be as short as "s3", which is no location and covers every one.
        let covers = |credential: &&Credential| match Location::parse(&credential.prefix) {
            Ok(prefix @ Location::Remote { .. }) => prefix.contains(&location),
            _ => credential.options.keys().any(|key| is_option(cloud, key)),
        };
        let vended = vended.iter().filter(covers).max_by_key(|credential| credential.prefix.len());
        let mut options = configured.map(|(_, options)| options.clone()).unwrap_or_default();
        if let Some(vended) = vended {
            overlay(&mut options, vended.options.iter().filter(|(key, _)| is_option(cloud, key)), cloud);
        }
        let cache_key = (cloud, bucket.to_owned(), options);
        self.clients.get_or_insert_with(&cache_key, || connect(cloud, bucket, &cache_key.2).map(Arc::new))
    }
}

fn is_option(cloud: Cloud, key: &str) -> bool {
    canonical_name(cloud, key).is_some()
}

/// Most options have several names.
fn canonical_name(cloud: Cloud, key: &str) -> Option<String> {
    fn name<K: FromStr + AsRef<str>>(key: &str) -> Option<String> {
        key.parse::<K>().ok().map(|key| key.as_ref().to_owned())
    }
    match cloud {
        Cloud::Aws => name::<AmazonS3ConfigKey>(key),
        Cloud::Google => name::<GoogleConfigKey>(key),
        Cloud::Azure => name::<AzureConfigKey>(key),
    }
}

fn is_secret(key: &str) -> bool {
    SECRET_WORDS.iter().any(|word| key.contains(word))
}

/// Credentials are replaced as a whole: one source's key with another's session token is no credential.
fn overlay<'a>(options: &mut StoreOptions, over: impl Iterator<Item = (&'a String, &'a String)>, cloud: Cloud) {
    let canonical = |(key, value): (&String, &String)| Some((canonical_name(cloud, key)?, value.clone()));
    let over: StoreOptions = over.filter_map(canonical).collect();
    *options = options.iter().filter_map(canonical).collect();
    let is_identity = |key: &str| {
        (is_secret(key) || key.contains("service_account")) && !key.contains("sse") && !key.contains("encryption")
    };
    if over.keys().any(|key| is_identity(key)) {
        options.retain(|key, _| !is_identity(key) && !key.ends_with("skip_signature"));
    }
    if over.contains_key(AmazonS3ConfigKey::Endpoint.as_ref()) {
        options.remove("aws_endpoint_url_s3");
    }
    options.extend(over);
}

/// The defaults, then the cloud's usual variables, then `explicit`.
fn layered(cloud: Cloud, explicit: &StoreOptions) -> StoreOptions {
    let prefixes: &[&str] = match cloud {
        Cloud::Aws => &["AWS_"],
        Cloud::Google => &["GOOGLE_", "SERVICE_ACCOUNT"],
        Cloud::Azure => &["AZURE_", "IDENTITY_ENDPOINT"],
    };
    let environment: StoreOptions = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, value)| !value.is_empty() && prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .map(|(name, value)| (name.to_ascii_lowercase(), value))
        .collect();
    let mut options = DEFAULTS.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    overlay(&mut options, environment.iter(), cloud);
    overlay(&mut options, explicit.iter(), cloud);
    options
}

fn configure<B, K: FromStr>(builder: B, options: &StoreOptions, set: impl Fn(B, K, &str) -> B) -> B {
    let parsed = options.iter().filter_map(|(key, value)| Some((key.parse().ok()?, value)));
    parsed.fold(builder, |builder, (key, value)| set(builder, key, value))
}

fn aws(options: &StoreOptions) -> AmazonS3Builder {
    configure(AmazonS3Builder::new(), options, |builder, key, value| builder.with_config(key, value))
}

fn connect(cloud: Cloud, bucket: &str, explicit: &StoreOptions) -> Result<Store> {
    let options = layered(cloud, explicit);
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(3), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(60) };
    let client = match cloud {
        Cloud::Aws => aws(&options).with_bucket_name(bucket).with_retry(retry).build().map(shared),
        Cloud::Google => {
            configure(GoogleCloudStorageBuilder::new(), &options, |b, key, value| b.with_config(key, value))
                .with_bucket_name(bucket)
                .with_retry(retry)
                .build()
                .map(shared)
        }
        Cloud::Azure => {
            let builder = configure(MicrosoftAzureBuilder::new(), &options, |b, key, value| b.with_config(key, value));
            let builder = match bucket.split_once('@') {
                None => builder.with_container_name(bucket),
                Some((_, host)) if AZURE_HOSTS.iter().any(|known| host.ends_with(known)) => {
                    builder.with_url(format!("abfss://{}", bucket.replace(".blob.", ".dfs.")))
                }
                Some((container, host)) => {
                    builder.with_container_name(container).with_account(host.split('.').next().unwrap_or(host))
                }
            };
            builder.with_retry(retry).build().map(shared)
        }
    };
    let secrets: Vec<_> = options
        .into_iter()
        .filter(|(key, value)| (is_secret(key) || key == "proxy_url") && !value.starts_with('/') && value.len() > 5)
        .map(|(_, value)| value)
        .collect();
    match client {
        Ok(client) => Ok(Store { client, secrets }),
        Err(error) => Err(Error::invalid(format!("store {cloud}://{bucket}: {}", redact(error.to_string(), &secrets)))),
    }
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}

/// The process's AWS credentials, for signing requests to a catalog.
pub fn aws_credentials() -> Result<AwsCredentialProvider> {
    let store =
        aws(&layered(Cloud::Aws, &StoreOptions::new())).with_bucket_name("unused").build().map_err(Error::invalid)?;
    Ok(store.credentials().clone())
}

impl Store {
    /// A store that needs no secret.
    pub fn open(client: Arc<dyn ObjectStore>) -> Self {
        Self { client, secrets: Vec::new() }
    }

    /// At most `most` objects, from after `offset`. object_store does not retry a listing whose body breaks off.
    pub async fn list(
        &self,
        prefix: Option<&Path>,
        offset: Option<&Path>,
        most: usize,
    ) -> object_store::Result<Vec<ObjectMeta>> {
        let mut attempts = 0;
        loop {
            let found =
                offset.map_or_else(|| self.client.list(prefix), |offset| self.client.list_with_offset(prefix, offset));
            attempts += 1;
            match found.take(most).try_collect().await {
                Err(error) if attempts < LIST_ATTEMPTS && error.to_string().contains("list response") => {}
                listed => return listed,
            }
        }
    }

    /// The error without any secret in it.
    pub fn explain(&self, error: &object_store::Error) -> Error {
        use object_store::Error as E;

        let message = redact(Error::from_chain(ErrorKind::Storage, error).message, &self.secrets);
        let says = |codes: &[&str]| codes.iter().any(|code| message.contains(code));
        match error {
            _ if says(&["NoSuchBucket", "ContainerNotFound"]) => Error::not_found("the bucket does not exist"),
            E::NotFound { .. } => Error::not_found("the file does not exist"),
            E::Precondition { .. } => changed(),
            E::InvalidPath { .. } => Error::invalid(message),
            // Listings report these as generic errors, and S3 answers an expired token with 400.
            _ if matches!(error, E::PermissionDenied { .. } | E::Unauthenticated { .. })
                || says(&["403 Forbidden", "401 Unauthorized", "ExpiredToken", "InvalidToken"]) =>
            {
                Error::denied(format!("the store refused the credentials: {message}"))
            }
            _ => Error::new(ErrorKind::Storage, message),
        }
    }
}

pub(crate) fn changed() -> Error {
    Error::new(ErrorKind::Changed, "the file changed after the scan was planned")
}

/// An error's XML body can echo the signed request, session token included, so only its code and message are kept.
fn redact(mut message: String, secrets: &[String]) -> String {
    if let Some(start) = message.find("<?xml").or(message.find("<Error>")) {
        let body = message.split_off(start);
        let element = |name: &str| body.split_once(&format!("<{name}>"))?.1.split('<').next();
        message += &["Code", "Message"].into_iter().filter_map(element).collect::<Vec<_>>().join(": ");
    }
    secrets.iter().fold(message, |message, secret| message.replace(secret, "[redacted]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &[(&str, &str)]) -> StoreOptions {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn an_echoed_token_is_not_repeated() {
        let body = "403: <?xml?><Error><Code>Bad</Code><Message>no hunter22</Message><Token-0>abc</Token-0></Error>";
        assert_eq!(redact(body.into(), &["hunter22".into()]), "403: Bad: no [redacted]");
    }

    #[test]
    fn new_keys_displace_an_old_session_token_and_keep_the_region() {
        let mut layered = options(&[("aws_session_token", "old"), ("region", "eu-west-1")]);
        overlay(&mut layered, options(&[("access_key_id", "new")]).iter(), Cloud::Aws);
        assert_eq!(layered, options(&[("aws_access_key_id", "new"), ("aws_region", "eu-west-1")]));
    }

    #[test]
    fn the_defaults_are_options_of_every_cloud() {
        for cloud in [Cloud::Aws, Cloud::Google, Cloud::Azure] {
            assert!(DEFAULTS.iter().all(|(key, _)| is_option(cloud, key)), "{cloud}");
        }
    }

    #[test]
    fn an_unknown_key_is_named() {
        let configured = BTreeMap::from([("s3://lake".to_owned(), options(&[("endpiont", "x")]))]);
        assert!(Stores::new(configured, BTreeMap::new()).err().unwrap().message.contains("`endpiont`"));
    }
}
