//! A Git LFS server as an origin: its batch API, basic transfer and locks. It keeps LFS objects and nothing else.

mod batch;
pub mod locks;

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use async_trait::async_trait;
use http::StatusCode;
use parking_lot::Mutex;
use quern_client::Seed;
use quern_proto::wire::HoldKind;
use quern_store::{Hold, Metadata, Precondition};
use reqwest::Response;
use serde_json::json;

use self::{
    batch::{Actions, Object, ObjectError},
    locks::Locks,
};
use super::{
    backend::{
        BatchOrigin, LockOrigin, OriginBody, Outgoing, ReadOrigin, Remote, RemoteBytes, UNKNOWN_SIZE,
        WriteOrigin,
    },
    http::{range_header, range_of, successful, whole_size},
    key::{EMPTY_OID, OriginKey},
    link::{Link, Request, Web},
};
use crate::error::origin::{Error, Result};

const OIDS_PER_GENERATION: usize = 1 << 14;

pub struct Lfs {
    web: Arc<Web>,
    locks: Locks,
    /// Some servers answer only to an oid with its size, and a client tells that only in its own batch.
    expected_sizes: ByOid<u64>,
    /// From clients' batches, until their uploads arrive.
    upload_links: ByOid<Actions>,
    /// The last link that was asked for a range sent the whole object.
    ignores_ranges: Arc<AtomicBool>,
}

/// Remembers the latest, in two generations. The newer is first.
#[derive(Default)]
struct ByOid<T>(Mutex<[HashMap<String, T>; 2]>);

impl<T: Clone> ByOid<T> {
    fn insert(&self, oid: &str, value: T) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= OIDS_PER_GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(oid.into(), value);
    }

    fn get(&self, oid: &str) -> Option<T> {
        self.0.lock().iter().find_map(|values| values.get(oid).cloned())
    }

    fn take(&self, oid: &str) -> Option<T> {
        let [newer, older] = self.0.lock().each_mut().map(|values| values.remove(oid));
        newer.or(older)
    }
}

impl Lfs {
    pub fn new(web: Web) -> Self {
        let (web, (expected_sizes, upload_links, ignores_ranges)) = (Arc::new(web), Default::default());
        Self { locks: Locks(Arc::clone(&web)), web, expected_sizes, upload_links, ignores_ranges }
    }

    async fn remote(
        &self,
        oid: &str,
        Object { mut size, actions, error, .. }: Object,
    ) -> Result<Option<Remote>> {
        let link = match (error, actions.unwrap_or_default().download) {
            (Some(ObjectError { code: 422, .. }), _)
                if self.expected_sizes.get(oid).is_none() && oid != EMPTY_OID =>
            {
                return Err(Error::unsupported(
                    "this bucket's Git LFS origin finds an object only with its size: fetch it with git-lfs",
                ));
            }
            (Some(ObjectError { code: 404 | 410 | 422, .. }), _) | (None, None) => return Ok(None),
            (Some(error), _) => return Err(error.into()),
            (None, Some(link)) => link,
        };
        if size == 0 && oid != EMPTY_OID {
            // It has only repeated our guess.
            let first_byte = Request::Download(range_header(&(0..1), UNKNOWN_SIZE));
            size = whole_size(&successful(self.web.send(&link, first_byte).await?)?).unwrap_or(UNKNOWN_SIZE);
        }
        let (web, ignores_ranges) = (Arc::clone(&self.web), Arc::clone(&self.ignores_ranges));
        let source = Linked { web, oid: oid.into(), size, link: Mutex::new(link), ignores_ranges };
        Ok(Some(Remote::unseen(size, Metadata::new(), source)))
    }

    /// `None` if it has the object already.
    async fn upload(&self, actions: &Actions, object: &Outgoing) -> Result<Option<Response>> {
        let Some(link) = &actions.upload else { return Ok(None) };
        self.web.send(link, Request::Upload(&object.bytes, object.size)).await.map(Some)
    }
}

/// What hosts say of a link whose time is up.
fn may_have_expired(answer: &Response) -> bool {
    matches!(answer.status().as_u16(), 400 | 401 | 403 | 404 | 410)
}

#[async_trait]
impl ReadOrigin for Lfs {
    fn keeps(&self, kind: HoldKind) -> bool {
        kind == HoldKind::Lfs
    }

    fn expect_size(&self, key: &OriginKey, size: u64) {
        self.expected_sizes.insert(&key.text, size);
    }

    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        self.find_all(std::slice::from_ref(key)).await?.swap_remove(0)
    }

    async fn probe(&self) -> Result<()> {
        batch::probe(&self.web).await
    }

    fn writer(&self) -> Option<&dyn WriteOrigin> {
        Some(self)
    }

    fn batcher(&self) -> Option<&dyn BatchOrigin> {
        Some(self)
    }

    fn locks(&self) -> Option<&dyn LockOrigin> {
        Some(&self.locks)
    }
}

#[async_trait]
impl BatchOrigin for Lfs {
    async fn find_all(&self, keys: &[OriginKey]) -> Result<Vec<Result<Option<Remote>>>> {
        let asked = Vec::from_iter(
            keys.iter().map(|key| (&*key.text, self.expected_sizes.get(&key.text).unwrap_or(0))),
        );
        let mut found = Vec::new();
        for (key, object) in keys.iter().zip(batch::ask(&self.web, "download", &asked).await?) {
            found.push(async { self.remote(&key.text, object?).await }.await);
        }
        Ok(found)
    }

    async fn offer(&self, objects: &[(OriginKey, u64)]) -> Result<Vec<Option<u64>>> {
        let asked = Vec::from_iter(objects.iter().map(|(key, size)| (&*key.text, *size)));
        let is_held = |(&(oid, size), object): (&(&str, u64), Result<Object>)| match object {
            Ok(Object { error: None, actions: Some(actions @ Actions { upload: Some(_), .. }), .. }) => {
                self.upload_links.insert(oid, actions);
                None
            }
            // No link means that it has the object already. An error is met again by the upload.
            object => object.is_ok_and(|object| object.error.is_none()).then_some(size),
        };
        Ok(asked.iter().zip(batch::ask(&self.web, "upload", &asked).await?).map(is_held).collect())
    }
}

#[async_trait]
impl WriteOrigin for Lfs {
    fn admits_kind(&self, kind: HoldKind) -> Result<()> {
        let cause = "this bucket's origin is a Git LFS server, so it takes only LFS objects";
        if self.keeps(kind) { Ok(()) } else { Err(Error::unsupported(cause)) }
    }

    async fn put(&self, key: &OriginKey, object: &Outgoing, condition: Precondition) -> Result<Hold> {
        if !matches!(condition, Precondition::Any) {
            return Err(Error::unsupported("a Git LFS origin has no conditional writes"));
        }
        let mut actions = self.upload_links.take(&key.text).unwrap_or_default();
        let mut answer = self.upload(&actions, object).await?;
        if answer.as_ref().is_none_or(may_have_expired) {
            let asked = batch::ask_one(&self.web, "upload", &key.text, object.size).await?;
            actions = asked.error.map_or(Ok(asked.actions.unwrap_or_default()), Err)?;
            answer = self.upload(&actions, object).await?;
        }
        if let Some(verify) = answer.map(successful).transpose()?.and(actions.verify) {
            let pointer = json!({ "oid": key.text, "size": object.size });
            successful(self.web.send(&verify, Request::PostJson(&pointer)).await?)?;
        }
        Ok(Hold::new(object.id, object.size, SystemTime::now(), object.metadata.clone()))
    }

    async fn release(&self, _: &OriginKey, _: Precondition) -> Result<bool> {
        Err(Error::unsupported("a Git LFS origin cannot delete: `quern rm --local` drops this node's copy"))
    }
}

struct Linked {
    web: Arc<Web>,
    oid: String,
    size: u64,
    link: Mutex<Link>,
    ignores_ranges: Arc<AtomicBool>,
}

#[async_trait]
impl RemoteBytes for Linked {
    async fn open(&self, range: Range<u64>, _: Arc<dyn Seed>) -> Result<OriginBody> {
        let (link, asked) = (self.link.lock().clone(), range_header(&range, self.size));
        let mut answer = self.web.send(&link, Request::Download(asked.clone())).await?;
        if may_have_expired(&answer) {
            let size = if self.size == UNKNOWN_SIZE { 0 } else { self.size };
            let renewed = batch::ask_one(&self.web, "download", &self.oid, size).await?;
            let link = renewed.actions.unwrap_or_default().download.ok_or(Error::Moved)?;
            answer = self.web.send(&link, Request::Download(asked.clone())).await?;
            *self.link.lock() = link;
        }
        let answer = successful(answer)?;
        if !asked.is_empty() {
            self.ignores_ranges.store(answer.status() == StatusCode::OK, Relaxed);
        }
        range_of(answer, range, self.size)
    }

    fn takes_ranges(&self) -> bool {
        !self.ignores_ranges.load(Relaxed)
    }
}
