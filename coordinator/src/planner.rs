//! From a request to its plan: finds the table, pins it, and keeps plans for their tickets.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};
use scanfleet_protocol::{
    Error, ErrorKind, Result, Tuning,
    api::ScanRequest,
    digest,
    wire::{Cursor, Pin},
};
use scanfleet_storage::Storage;
use tokio::sync::Semaphore;

use crate::{
    Caller, CoordinatorOptions,
    catalog::{Catalogs, Rights},
    plan::{Budget, Plan},
    table::{self, MetadataCache, Selection, Table, When, blocking},
};

const PLANNED_AT_ONCE: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    caller: String,
    /// A digest of the parts of the request that the plan depends on.
    request: u64,
    state: State,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum State {
    /// The scope of a table's rights, and its metadata file, which a new scan has just read.
    Table(String, String, Pin),
    /// A plan's digest, which a cursor has.
    Planned(u64),
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, Arc<Plan>> for ByMemory {
    fn weight(&self, _: &Key, plan: &Arc<Plan>) -> u64 {
        plan.bytes()
    }
}

pub struct Planner {
    pub catalogs: Catalogs,
    storage: Arc<Storage>,
    metadata: Arc<MetadataCache>,
    plans: Cache<Key, Arc<Plan>, ByMemory>,
    budget: Arc<Budget>,
    /// The budget counts plans, and this bounds the metadata that is being read for them.
    turns: Semaphore,
    tuning: Tuning,
}

impl Planner {
    pub fn new(options: &CoordinatorOptions, storage: Arc<Storage>) -> Result<Self> {
        Ok(Self {
            catalogs: Catalogs::new(&options.catalogs)?,
            metadata: Arc::new(MetadataCache::new(options.plan_memory / 8)),
            // Few expected items make one shard, so that a large plan fits.
            plans: Cache::with_weighter(32, options.plan_memory / 4, ByMemory),
            budget: Arc::new(Budget::new(options.plan_memory)),
            turns: Semaphore::new(PLANNED_AT_ONCE),
            tuning: options.tuning,
            storage,
        })
    }

    /// Reads the table's metadata anew, so it sees the newest commit and checks the caller's rights.
    pub async fn open(&self, caller: &Caller, request: &ScanRequest) -> Result<(Box<dyn Table>, Rights)> {
        request.validate()?;
        let _turn = self.turns.acquire().await;
        let (when, cache) = (When::of(request)?, self.metadata.clone());
        let Some(named) = self.catalogs.find(caller, &request.table)? else {
            let rights = Rights::within(caller.prefixes()?);
            let opened =
                table::open_path(self.storage.files(&rights.access().await?)?, cache, &request.table, &when).await;
            return Ok((opened.map_err(|error| self.with_catalog_hint(error, &request.table))?, rights));
        };
        let (loaded, name) = (named.load().await?, named.full_name());
        let rights = Rights::vended(named, &loaded);
        let files = self.storage.files(&rights.access().await?)?;
        let open = move || {
            table::open_loaded(files, cache, loaded.metadata_location.unwrap_or(name), loaded.metadata.get(), &when)
        };
        Ok((blocking(open).await?, rights))
    }

    fn with_catalog_hint(&self, mut error: Error, table: &str) -> Error {
        let parts: Vec<_> = table.split('.').collect();
        if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied) && !table.contains('/') && parts.len() > 2 {
            error.message += &format!(", and no catalog is named {:?}", parts[0]);
        }
        error
    }

    pub async fn plan(&self, caller: &Caller, request: &ScanRequest) -> Result<Arc<Plan>> {
        let (table, rights) = self.open(caller, request).await?;
        let (pinned, rights) = (table.pinned(), Arc::new(rights.for_table(&table.pinned().identity)));
        let build = async {
            match self.build(table.as_ref(), request, &rights).await {
                // Plans that only the cache holds give way.
                Err(error) if error.kind == ErrorKind::Limit && !self.plans.is_empty() => {
                    self.plans.clear();
                    self.build(table.as_ref(), request, &rights).await
                }
                built => built,
            }
        };
        let state = State::Table(rights.access().await?.scope, pinned.source.clone(), pinned.pin);
        let plan = match pinned.identity.is_empty() {
            true => build.await?,
            false => self.plans.get_or_insert_async(&key(caller, request, state), build).await?,
        };
        self.plans.insert(key(caller, request, State::Planned(plan.digest)), plan.clone());
        Ok(plan)
    }

    /// The plan that issued a cursor.
    pub async fn resume(&self, caller: &Caller, request: &ScanRequest, cursor: &Cursor) -> Result<Arc<Plan>> {
        let plan = match self.plans.get(&key(caller, request, State::Planned(cursor.plan_digest))) {
            Some(plan) => plan,
            None => self.plan(caller, &ScanRequest { pin: Some(cursor.to_token()), ..request.clone() }).await?,
        };
        if plan.digest != cursor.plan_digest || cursor.end as usize > plan.tasks.len() {
            let why =
                "the cursor does not fit this scan: the table's files have changed, or it is from another request";
            return Err(Error::new(ErrorKind::Changed, why));
        }
        Ok(plan)
    }

    async fn build(&self, table: &dyn Table, request: &ScanRequest, rights: &Arc<Rights>) -> Result<Arc<Plan>> {
        let _turn = self.turns.acquire().await;
        let (pinned, owned_request) = (table.pinned().clone(), request.clone());
        let selection = Arc::new(blocking(move || Selection::bind(&owned_request, &pinned)).await?);
        let charge = Arc::new(self.budget.open());
        let listing = match request.changes_from {
            Some(from) => table.list_changes(from, &selection, &charge).await?,
            None => table.list(&selection, &charge).await?,
        };
        let (pinned, filter, rights, tuning) =
            (table.pinned().clone(), request.filter.clone(), rights.clone(), self.tuning);
        blocking(move || Plan::new(pinned, &selection, filter, listing, rights, charge, &tuning).map(Arc::new)).await
    }
}

fn key(caller: &Caller, request: &ScanRequest, state: State) -> Key {
    let ScanRequest { table, columns, filter, count, masks, changes_from, .. } = request;
    let request = digest(serde_json::json!([table, columns, filter, count, masks, changes_from]).to_string());
    Key { caller: caller.name.clone(), request, state }
}
