//! All mirrors of this node, under `git/BUCKET/` in the data folder, and what clients ask of them.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use prometheus::Registry;
use quern_proto::BucketName;
use quick_cache::sync::Cache;

use super::{
    answers::{Answers, Question, forget_outdated},
    folder::Folder,
    metrics::GitMetrics,
    mirror::Mirror,
    program::Git,
};
use crate::{
    buckets::{
        open::{OpenBucket, Readable, Writable},
        traffic::Counted,
    },
    edge::Edge,
    error::{Result, origin},
    local::Local,
    origin::{backend::GitOrigin, git_terms::RepositoryPath, watched::Origin},
    pipeline::Pipeline,
};

/// A client's later requests rest on the check that its first one got, if that was on this node.
const CONVERSATION: Duration = Duration::from_mins(1);
const LFS_SERVERS: usize = 256;

pub struct Mirrors {
    root: PathBuf,
    git: Arc<Git>,
    known: Mutex<HashMap<Folder, (BucketName, Arc<Mirror>)>>,
    answers: Answers,
    /// Each with the bucket's edge that it was made for.
    lfs_servers: Cache<Folder, (Weak<Edge>, Arc<Edge>)>,
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) metrics: GitMetrics,
    pub(super) requests: AtomicU64,
}

fn host_of<Right>(bucket: &OpenBucket<Right>) -> Result<(&Arc<Edge>, &dyn GitOrigin)> {
    Ok(bucket.edge().and_then(|edge| Some((edge, edge.origin.git()?))).ok_or(origin::Error::Missing)?)
}

impl Mirrors {
    /// Blocks.
    pub fn open(data_dir: &Path, pipeline: Arc<Pipeline>, registry: &Registry) -> anyhow::Result<Arc<Self>> {
        let (root, git, mut known) =
            (std::path::absolute(data_dir)?.join("git"), Arc::default(), HashMap::new());
        for entry in fs::read_dir(&root).into_iter().flatten().flatten() {
            let Ok(bucket) = entry.file_name().to_string_lossy().parse::<BucketName>() else { continue };
            let folders = Folder::all_in(&entry.path());
            for folder in folders
                .inspect_err(|cause| tracing::warn!("cannot read the Git mirrors of {bucket}: {cause}"))
                .into_iter()
                .flatten()
            {
                let survey = folder.survey();
                known.insert(folder.clone(), (bucket.clone(), Mirror::new(folder, survey, Arc::clone(&git))));
            }
        }
        Ok(Arc::new(Self {
            root,
            git,
            known: Mutex::new(known),
            answers: Answers::default(),
            lfs_servers: Cache::new(LFS_SERVERS),
            pipeline,
            metrics: GitMetrics::new(registry)?,
            requests: AtomicU64::new(0),
        }))
    }

    /// It is named by a hash, so no path can lead anywhere else, and another origin gets another.
    fn folder_of<Right>(&self, bucket: &OpenBucket<Right>, path: &RepositoryPath) -> Result<Folder> {
        let hash = blake3::hash(host_of(bucket)?.1.address_of(path).as_bytes());
        Ok(Folder(
            self.root.join(bucket.name().as_str()).join(format!("{hash:.32}.git", hash = hash.to_hex())),
        ))
    }

    /// Where clients push to.
    pub fn address_at_origin(&self, bucket: &Readable, path: &RepositoryPath) -> Result<String> {
        Ok(host_of(bucket)?.1.address_of(path))
    }

    pub async fn answer(
        &self,
        bucket: Readable,
        path: &RepositoryPath,
        question: Question,
    ) -> Result<impl Stream<Item = Result<bytes::Bytes>> + use<>> {
        let (folder, (edge, _)) = (self.folder_of(&bucket, path)?, host_of(&bucket)?);
        self.git.program().await?;
        self.requests.fetch_add(1, Relaxed);
        let absent = || (bucket.name().clone(), Mirror::new(folder.clone(), None, Arc::clone(&self.git)));
        let mirror = Arc::clone(&self.known.lock().entry(folder.clone()).or_insert_with(absent).1);
        let least_age = if question.body.is_some() { CONVERSATION } else { Duration::ZERO };
        mirror.refresh(edge, path, edge.revalidate_after().max(least_age)).await?;
        let bytes = self.answers.get(&bucket, Arc::clone(&mirror), question, &self.metrics).await?;
        let counts = bucket.counts();
        counts.hits.fetch_add(1, Relaxed);
        // It is not evicted while it is read.
        Ok(Counted { bytes, counts }.inspect(move |_| _ = Arc::strong_count(&mirror)))
    }

    /// The bucket, with that repository's LFS server as its origin.
    pub fn lfs(&self, bucket: Readable, path: &RepositoryPath) -> Result<Readable> {
        let (folder, (edge, host)) = (self.folder_of(&bucket, path)?, host_of(&bucket)?);
        if let Some((_, server)) =
            self.lfs_servers.get(&folder).filter(|it| it.0.ptr_eq(&Arc::downgrade(edge)))
        {
            return Ok(bucket.through(server));
        }
        let make = || {
            let ((backend, config), name) = (host.lfs_of(path)?, bucket.name());
            let origin = Origin::new(name, backend, &config, edge.origin.metrics.successor(name)?);
            anyhow::Ok(Edge::new(Arc::clone(&edge.local), origin, edge.revalidate_after()))
        };
        let server = make().map_err(|cause| origin::Error::Failed(format!("{cause:#}")))?;
        self.lfs_servers.insert(folder, (Arc::downgrade(edge), Arc::clone(&server)));
        Ok(bucket.through(server))
    }

    /// Removes one of a bucket's mirrors, or all of them.
    pub async fn purge(&self, bucket: &Writable, path: Option<&RepositoryPath>) -> Result<()> {
        let only = path.map(|path| self.folder_of(bucket, path)).transpose()?;
        for (name, mirror) in self.all() {
            if name == *bucket.name() && only.iter().all(|folder| *folder == mirror.folder) {
                mirror.remove().await?;
                self.forget_outdated(name, mirror).await?;
            }
        }
        Ok(())
    }

    pub(super) fn all(&self) -> Vec<(BucketName, Arc<Mirror>)> {
        self.known.lock().values().cloned().collect()
    }

    /// Those that no client and no work has in hand.
    pub(super) fn unused(&self) -> Vec<(BucketName, Arc<Mirror>)> {
        self.known.lock().values().filter(|(_, mirror)| Arc::strong_count(mirror) == 1).cloned().collect()
    }

    /// Strikes off one that has no folder, unless someone else has come for it.
    pub(super) fn strike_off(&self, mirror: Arc<Mirror>) {
        let mut known = self.known.lock();
        if Arc::strong_count(&mirror) == 2 && mirror.survey().is_none() {
            known.remove(&mirror.folder);
        }
    }

    pub(super) async fn forget_outdated(&self, bucket: BucketName, mirror: Arc<Mirror>) -> Result<()> {
        Local::new(bucket, &self.pipeline).blocking(move |local| forget_outdated(local, &mirror)).await
    }
}
