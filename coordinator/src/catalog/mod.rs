//! Iceberg REST catalogs.

mod http;
mod vended;

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use scanfleet_protocol::{Error, ErrorKind, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use self::http::Http;
pub use self::vended::Rights;
use crate::Caller;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const LISTINGS_IN_FLIGHT: usize = 16;
const NAMESPACE_DEPTH: usize = 16;

type Properties = BTreeMap<String, String>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogConfig {
    uri: String,
    warehouse: Option<String>,
    token: Option<String>,
    /// `id:secret`, for OAuth2.
    credential: Option<String>,
    scope: Option<String>,
    oauth2_server_uri: Option<String>,
    sigv4_region: Option<String>,
    sigv4_service: Option<String>,
    #[serde(default)]
    headers: Properties,
}

pub struct Catalogs(BTreeMap<String, Arc<Catalog>>);

struct Catalog {
    name: String,
    http: Http,
    routes: OnceCell<Routes>,
}

/// What `/v1/config` says.
struct Routes {
    base: String,
    separator: String,
    properties: Properties,
}

#[derive(Clone)]
pub struct CatalogTable {
    catalog: Arc<Catalog>,
    namespace: Vec<String>,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Loaded {
    pub metadata_location: Option<String>,
    pub metadata: Box<RawValue>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<vended::StorageCredential>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    next_page_token: Option<String>,
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<Identifier>>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

impl Catalogs {
    pub fn new(configs: &BTreeMap<String, CatalogConfig>) -> Result<Self> {
        let catalog = |(name, config): (&String, &CatalogConfig)| {
            let http = Http::new(config.clone()).map_err(|error| error.context(format_args!("catalog {name}")))?;
            Ok((name.clone(), Arc::new(Catalog { name: name.clone(), http, routes: OnceCell::new() })))
        };
        Ok(Self(configs.iter().map(catalog).collect::<Result<_>>()?))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// `None` if `table` is a path.
    pub fn find(&self, caller: &Caller, table: &str) -> Result<Option<CatalogTable>> {
        let named = table.split_once('.').filter(|_| !table.contains('/'));
        let Some((catalog, rest)) = named.and_then(|(catalog, rest)| self.0.get(catalog).zip(Some(rest))) else {
            return Ok(None);
        };
        let mut namespace: Vec<String> = rest.split('.').map(Into::into).collect();
        if namespace.len() < 2 || namespace.iter().any(String::is_empty) {
            return Err(Error::invalid(format!("{table:?} is not a table's name; write catalog.namespace.table")));
        }
        if !caller.may_read_table(table) {
            return Err(Error::denied(format!("this token may not read the table {table}")));
        }
        Ok(namespace.pop().map(|name| CatalogTable { catalog: catalog.clone(), namespace, name }))
    }

    pub async fn tables(&self, caller: &Caller) -> Result<Vec<Vec<String>>> {
        let mut tables = Vec::new();
        for catalog in self.0.values() {
            tables.extend(
                catalog.tables().await.map_err(|error| error.context(format_args!("catalog {}", catalog.name)))?,
            );
        }
        tables.retain(|parts| caller.may_read_table(&parts.join(".")));
        tables.sort();
        Ok(tables)
    }
}

impl Loaded {
    /// Planning on the server is how a catalog enforces row filters, so a client that cannot must not read.
    fn check_supported(&self) -> Result<()> {
        let is_set = |key, value| {
            self.config.as_ref().and_then(|config| config.get(key)).is_some_and(|set| set.eq_ignore_ascii_case(value))
        };
        if is_set("scan-planning-mode", "server") {
            return Err(Error::unsupported("the catalog requires scan planning on the server, which is not supported"));
        }
        Ok(())
    }
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

impl Catalog {
    async fn routes(&self) -> Result<&Routes> {
        #[derive(Deserialize)]
        struct Config {
            defaults: Option<Properties>,
            overrides: Option<Properties>,
        }

        let discover = async || {
            let CatalogConfig { uri, warehouse, .. } = &self.http.config;
            let query =
                warehouse.as_ref().map_or(String::new(), |warehouse| format!("?warehouse={}", encoded(warehouse)));
            let config: Config = self.http.get(&format!("{}/v1/config{query}", uri.trim_end_matches('/'))).await?;
            let uri = config
                .overrides
                .as_ref()
                .and_then(|overrides| overrides.get("uri"))
                .unwrap_or(uri)
                .trim_end_matches('/')
                .to_owned();
            let properties: Properties = config.defaults.into_iter().chain(config.overrides).flatten().collect();
            let prefix =
                properties.get("prefix").map(|prefix| prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty());
            let base = prefix.map_or(format!("{uri}/v1"), |prefix| format!("{uri}/v1/{prefix}"));
            let separator = properties.get("namespace-separator").map_or("%1F", String::as_str).to_owned();
            Ok(Routes { base, separator, properties })
        };
        self.routes.get_or_try_init(discover).await
    }

    /// `path` makes the rest of the URL from the encoded namespace.
    async fn get<T: DeserializeOwned>(&self, namespace: &[String], path: impl FnOnce(String) -> String) -> Result<T> {
        let routes = self.routes().await?;
        let namespace = namespace.iter().map(|part| encoded(part)).collect::<Vec<_>>().join(&routes.separator);
        self.http.get(&format!("{}/namespaces{}", routes.base, path(namespace))).await
    }

    /// `path` ends where a query parameter can follow.
    async fn pages(&self, namespace: &[String], path: impl Fn(String) -> String) -> Result<Vec<Page>> {
        let (mut pages, mut tokens) = (Vec::new(), vec![String::new()]);
        while let Some(token) = tokens.get(pages.len()) {
            let page: Page =
                self.get(namespace, |namespace| format!("{}pageToken={}", path(namespace), encoded(token))).await?;
            match page.next_page_token.clone().filter(|next| !next.is_empty()) {
                Some(next) if tokens.contains(&next) => {
                    return Err(Error::data("the catalog's pages go round in a circle"));
                }
                next => tokens.extend(next),
            }
            pages.push(page);
        }
        Ok(pages)
    }

    /// A namespace's children and tables.
    async fn list(&self, namespace: Vec<String>) -> Result<(Vec<Vec<String>>, Vec<Vec<String>>)> {
        let is_root = namespace.is_empty();
        let children =
            self.pages(&namespace, |parent| if is_root { "?".into() } else { format!("?parent={parent}&") }).await;
        let tables = if is_root {
            Ok(Vec::new())
        } else {
            self.pages(&namespace, |namespace| format!("/{namespace}/tables?")).await
        };
        // A namespace may be closed to us or gone by now, and a catalog of one level refuses `parent`.
        let or_none = |pages: Result<Vec<Page>>| match pages {
            Err(Error { kind: ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Invalid, .. }) if !is_root => {
                Ok(Vec::new())
            }
            pages => pages,
        };
        let children = or_none(children)?.into_iter().flat_map(|page| page.namespaces.unwrap_or_default());
        let children = children.filter(|child| {
            child.len() > namespace.len() && child.len() <= NAMESPACE_DEPTH && child.starts_with(&namespace)
        });
        let tables = or_none(tables)?.into_iter().flat_map(|page| page.identifiers.unwrap_or_default());
        let full_name = |table: Identifier| [&[self.name.clone()][..], &namespace, &[table.name]].concat();
        Ok((children.collect(), tables.map(full_name).collect()))
    }

    async fn tables(&self) -> Result<Vec<Vec<String>>> {
        let (mut level, mut tables) = (vec![Vec::new()], Vec::new());
        while !level.is_empty() {
            let listings = stream::iter(std::mem::take(&mut level))
                .map(|namespace| self.list(namespace))
                .buffered(LISTINGS_IN_FLIGHT);
            for (children, found) in listings.boxed().try_collect::<Vec<_>>().await? {
                level.extend(children);
                tables.extend(found);
            }
        }
        Ok(tables)
    }
}

impl CatalogTable {
    pub fn full_name(&self) -> String {
        format!("{}.{}.{}", self.catalog.name, self.namespace.join("."), self.name)
    }

    /// Its newest metadata, and fresh credentials.
    pub async fn load(&self) -> Result<Loaded> {
        let load = async {
            let mut loaded: Loaded = self
                .catalog
                .get(&self.namespace, |namespace| format!("/{namespace}/tables/{}", encoded(&self.name)))
                .await?;
            let shared = self.catalog.routes().await?.properties.clone();
            loaded.config = Some(shared.into_iter().chain(loaded.config.unwrap_or_default()).collect());
            loaded.check_supported()?;
            Ok(loaded)
        };
        load.await.map_err(|error: Error| error.context(format_args!("table {}", self.full_name())))
    }
}
