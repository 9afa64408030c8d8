//! The one table of what is configured for each bucket. A request looks in it once.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use quern_proto::{
    BucketName,
    wire::{Stats, UsageItem, UsageScope},
};
use quern_store::Bucket;

use super::{
    activity::Activity,
    kind::BucketKind,
    open::{OpenBucket, Readable, Writable},
    traffic::Counts,
};
use crate::{
    access::policy::{Caller, Denied},
    config::{BucketConfig, DOCKER_HUB},
    edge::Edge,
    local::Local,
    origin::{configure::Origins, watched::Origin},
    pipeline::Pipeline,
};

pub struct Buckets {
    pub(crate) activity: Arc<Activity>,
    pub(crate) pipeline: Arc<Pipeline>,
    surveying: Arc<tokio::sync::Mutex<()>>,
    /// Any other bucket is local, with the default settings.
    configured: RwLock<BTreeMap<BucketName, Configured>>,
}

struct Configured {
    edge: Option<Arc<Edge>>,
    config: BucketConfig,
}

impl Buckets {
    /// Blocks, as [`Self::configure`] does.
    pub fn new(
        configs: &BTreeMap<BucketName, BucketConfig>,
        origins: &Origins,
        pipeline: Arc<Pipeline>,
    ) -> Self {
        let buckets = Self {
            activity: Arc::default(),
            pipeline,
            surveying: Arc::default(),
            configured: RwLock::default(),
        };
        buckets.configure(configs, origins);
        buckets
    }

    /// A request in progress keeps the bucket as it opened it.
    ///
    /// Blocks while it creates the buckets that have an origin, which exist before their first copy does.
    pub fn configure(&self, configs: &BTreeMap<BucketName, BucketConfig>, origins: &Origins) {
        let configure = |(name, config): (&BucketName, &BucketConfig)| {
            let edge = origins.of(name).map(|origin| self.edge(name, config, Arc::clone(origin)));
            (name.clone(), Configured { edge, config: config.clone() })
        };
        let configured = configs.iter().map(configure).collect();
        *self.configured.write() = configured;
    }

    fn edge(&self, name: &BucketName, config: &BucketConfig, origin: Arc<Origin>) -> Arc<Edge> {
        if let Some(Configured { edge: Some(edge), config: earlier }) = self.configured.read().get(name)
            && earlier.has_origin_of(config)
        {
            return edge.successor(origin, config.revalidate_after());
        }
        // A full disk must not prevent a start.
        if let Err(cause) = self.pipeline.store.create_bucket(name) {
            tracing::warn!("cannot create the bucket {name}: {cause}");
        }
        Edge::new(Local::new(name.clone(), &self.pipeline), origin, config.revalidate_after())
    }

    pub fn read(&self, caller: &Caller, name: BucketName) -> std::result::Result<Readable, Denied> {
        caller.read(&name).map(|()| self.open(name))
    }

    pub fn write(&self, caller: &Caller, name: BucketName) -> std::result::Result<Writable, Denied> {
        caller.write(&name).map(|()| self.open(name))
    }

    /// For uploads and copies alone. A caller who may not write can then change no key that is present.
    pub fn append(&self, caller: &Caller, name: BucketName) -> std::result::Result<Writable, Denied> {
        caller.append(&name)?;
        let mut bucket = self.open(name);
        bucket.only_appends = caller.write(bucket.name()).is_err();
        Ok(bucket)
    }

    /// No I/O.
    pub fn exists(&self, name: &BucketName) -> bool {
        self.pipeline.store.bucket(name).is_some()
    }

    /// For a refusal that comes before the caller's rights are looked at.
    pub fn has_origin(&self, name: &BucketName) -> bool {
        self.configured.read().get(name).is_some_and(|configured| configured.edge.is_some())
    }

    /// The bucket that `/v2/FIRST/…` means, if it is a mirror of the registry that the name belongs to and not `first`.
    /// containerd says which registry that is, and Docker means its Hub.
    pub fn mirror_for(&self, first: Option<&BucketName>, registry: Option<&str>) -> Option<BucketName> {
        let table = self.configured.read();
        let is_named = first.is_some_and(|first| match registry {
            Some(_) => table
                .get(first)
                .is_some_and(|bucket| bucket.config.mirrored_registry().as_deref() == registry),
            None => table.contains_key(first) || self.pipeline.store.bucket(first).is_some(),
        });
        let registry = Some(registry.unwrap_or(DOCKER_HUB)).filter(|_| !is_named)?;
        let mut mirrors =
            table.iter().filter(|(_, it)| it.config.mirrored_registry().as_deref() == Some(registry));
        mirrors.next().map(|(name, _)| name.clone())
    }

    /// Those that the caller may read, by name.
    pub fn list(&self, caller: &Caller) -> impl Iterator<Item = Bucket> {
        self.pipeline.store.buckets().into_iter().filter(|bucket| caller.may_read(&bucket.name))
    }

    pub fn stats(&self) -> Stats {
        self.pipeline.store.stats()
    }

    /// The counts of each bucket that has its own, and without a name those of the rest.
    pub fn traffic(&self) -> Vec<(Option<BucketName>, Arc<Counts>)> {
        self.activity.traffic.tidy(&self.pipeline.store, &self.configured_names())
    }

    pub(crate) fn config_of(&self, name: &BucketName) -> BucketConfig {
        self.configured.read().get(name).map(|it| it.config.clone()).unwrap_or_default()
    }

    /// It takes the right to monitor, since it tells of what other buckets share. Callers take turns, as each reads the
    /// whole store's rows.
    pub async fn usage(&self, scopes: Vec<(Readable, Option<String>)>) -> crate::Result<Vec<UsageItem>> {
        let scope = |(bucket, prefix): (Readable, _)| Ok(UsageScope::new(bucket.describe()?.name, prefix));
        let scopes = scopes.into_iter().map(scope).collect::<crate::Result<Vec<_>>>()?;
        let (turn, store) = (Arc::clone(&self.surveying).lock_owned().await, self.pipeline.store.clone());
        Ok(tokio::task::spawn_blocking(move || (store.usage(scopes), turn).0).await??)
    }

    pub(crate) fn configured_names(&self) -> Vec<BucketName> {
        self.configured.read().keys().cloned().collect()
    }

    pub(crate) fn origins(&self) -> Vec<Arc<Origin>> {
        self.configured.read().values().filter_map(|it| Some(Arc::clone(&it.edge.as_ref()?.origin))).collect()
    }

    fn open<Right>(&self, name: BucketName) -> OpenBucket<Right> {
        let table = self.configured.read();
        let configured = table.get(&name);
        let kind = match configured.and_then(|configured| configured.edge.clone()) {
            Some(edge) => BucketKind::Edge(edge),
            None => BucketKind::Local(Local::new(name, &self.pipeline)),
        };
        OpenBucket::new(
            kind,
            configured.is_some_and(|configured| configured.config.skip_md5),
            Arc::clone(&self.activity),
        )
    }
}
