//! Another Quern as an origin. Only the chunks that the other side lacks cross the network, compressed.

use std::{
    collections::HashMap,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use quern_client::{Bucket, Client, Condition, ObjectInfo, Seed};
use quern_proto::{
    BucketName, ObjectId,
    cut::MAX_CHUNK_BYTES,
    limits::{MAX_METADATA_BYTES, MAX_PAGE_ITEMS},
    wire::{HoldItem, HoldKind, KeysRequest, ObjectItem},
};
use quern_store::{Hold, HoldKey, Precondition};

use super::{
    backend::{
        BatchOrigin, ListOrigin, LockOrigin, OriginBody, Outgoing, ReadOrigin, Remote, RemoteBytes,
        UNKNOWN_ID, WriteOrigin,
    },
    http::{range_header, range_of, successful},
    key::{OriginKey, stored_kind},
    lfs::locks::Locks,
    link::{Link, Request, Web},
    pulse::Pulse,
};
use crate::{
    config::BucketConfig,
    error::origin::{Error, Result},
    keeper::{ListQuery, Listed},
};

pub struct Quern {
    name: BucketName,
    bucket: Bucket,
    /// What the address of an object by id begins with.
    objects_url: String,
    locks: Locks,
}

const FINDS_AT_ONCE: usize = 16;

impl Quern {
    pub fn new(server: &str, name: &BucketName, config: &BucketConfig) -> anyhow::Result<Self> {
        let mut builder = Client::builder(server);
        if let Some(secret) = config.read_origin_secret()? {
            builder = builder.token(secret.expose());
        }
        if let Some(pem) = config.read_origin_ca()? {
            builder = builder.ca_pem(pem);
        }
        let objects_url = format!("{server}/v1/buckets/{name}/objects");
        let locks = Locks(Arc::new(Web::new(&format!("{server}/lfs/{name}").parse()?, config)?));
        Ok(Self { name: name.clone(), bucket: builder.build()?.bucket(name.clone()), objects_url, locks })
    }

    fn remote(&self, key: &OriginKey, item: HoldItem) -> Result<Remote> {
        let id = key.id().or(item.id).ok_or_else(|| Error::Wrong("a hold has no id".into()))?;
        let plain = (Arc::clone(&self.locks.0), Link::to(format!("{}/{id}", self.objects_url)));
        let source =
            Box::new(Object { bucket: self.bucket.clone(), info: ObjectInfo::new(id, item.size), plain });
        Ok(Remote { hold: hold_of(HoldItem { id: Some(id), ..item })?, md5: None, source })
    }

    /// For the call at hand.
    fn bucket(&self) -> Bucket {
        self.bucket.observed(Pulse::current())
    }
}

#[async_trait]
impl ReadOrigin for Quern {
    async fn find(&self, key: &OriginKey) -> Result<Option<Remote>> {
        let item = unless_missing(self.bucket().hold(key.kind, &key.text).find().await)?;
        item.map(|item| self.remote(key, item)).transpose()
    }

    async fn probe(&self) -> Result<()> {
        unless_missing(self.bucket().usage().await)?
            .map(drop)
            .ok_or_else(|| Error::NoBucket(format!("404 for {}", self.name)))
    }

    fn may_be_an_edge(&self) -> bool {
        true
    }

    fn batcher(&self) -> Option<&dyn BatchOrigin> {
        Some(self)
    }

    fn locks(&self) -> Option<&dyn LockOrigin> {
        Some(&self.locks)
    }

    fn writer(&self) -> Option<&dyn WriteOrigin> {
        Some(self)
    }

    fn lister(&self) -> Option<&dyn ListOrigin> {
        Some(self)
    }
}

#[async_trait]
impl BatchOrigin for Quern {
    async fn find_all(&self, keys: &[OriginKey]) -> Result<Vec<Result<Option<Remote>>>> {
        let mut found = Vec::new();
        for keys in keys.chunks(MAX_PAGE_ITEMS) {
            let asked = KeysRequest::from_iter(keys.iter().map(|key| key.text.clone()));
            let items = match self.bucket().find_holds(keys[0].kind, &asked).await.map_err(Error::from) {
                Ok(items) => {
                    Some(HashMap::<_, _>::from_iter(items.into_iter().map(|item| (item.key.clone(), item))))
                }
                // An earlier release takes no batch.
                Err(Error::Failed(_)) => None,
                Err(error) => return Err(error),
            };
            let items = &items;
            let find = |index: usize| async move {
                let key = &keys[index];
                match items.as_ref().map(|items| items.get(&key.text)) {
                    Some(None) => Ok(None),
                    Some(Some(item)) if item.id.is_some() => self.remote(key, item.clone()).map(Some),
                    // An edge must fetch an object before it knows the id.
                    _ => self.find(key).await,
                }
            };
            found.extend(
                stream::iter(0..keys.len()).map(find).buffered(FINDS_AT_ONCE).collect::<Vec<_>>().await,
            );
        }
        Ok(found)
    }
}

#[async_trait]
impl WriteOrigin for Quern {
    async fn put(&self, key: &OriginKey, object: &Outgoing, condition: Precondition) -> Result<Hold> {
        let (Outgoing { bytes, metadata, .. }, size, mut base) = (object, object.size, object.base);
        if size <= MAX_CHUNK_BYTES as u64 {
            base = None;
        } else if base.is_none() {
            base = self.find(key).await?.map(|last_version| last_version.hold.object);
        }
        let bucket = self.bucket();
        let (hold, condition) = (bucket.hold(key.kind, &key.text), condition_of(condition));
        let send = |base| hold.put(Arc::clone(bytes).reader(), size, base, metadata, condition);
        // A conditional write that may have landed would meet itself.
        let may_repeat = |error: &quern_client::Error| {
            condition == Condition::Any
                || matches!(error, quern_client::Error::Refused(problem) if problem.status < 500)
        };
        let sent = match send(base).await {
            // The base may be gone by now, or damaged there and in need of this very upload.
            Err(error) if base.is_some() && error.may_be_due_to_the_base() && may_repeat(&error) => {
                send(None).await
            }
            sent => sent,
        };
        match sent {
            Err(quern_client::Error::Refused(problem)) if problem.code == "cache_keys_only" => {
                Err(quern_store::Error::CacheKeysOnly(self.name.clone()).into())
            }
            sent => hold_of(sent?),
        }
    }

    async fn release(&self, key: &OriginKey, condition: Precondition) -> Result<bool> {
        match self.bucket().hold(key.kind, &key.text).remove(condition_of(condition)).await {
            Err(quern_client::Error::Refused(problem)) if problem.code == "object_in_use" => Ok(false),
            removed => Ok(unless_missing(removed)?.is_some()),
        }
    }
}

#[async_trait]
impl ListOrigin for Quern {
    async fn list(&self, kind: HoldKind, query: &ListQuery) -> Result<Listed<(HoldKey, Hold)>> {
        let (ListQuery { prefix, delimiter, from, limit, .. }, bucket) = (query, self.bucket());
        let flat = || bucket.holds_from(kind, prefix, from, *limit);
        let page = match delimiter.as_str() {
            "" => flat().await,
            _ => match bucket.folders_from(kind, (prefix, delimiter), from, *limit).await {
                // An earlier release knows no delimiter.
                Err(quern_client::Error::Refused(problem)) if problem.code == "invalid_query" => flat().await,
                page => page,
            },
        };
        let Some(page) = unless_missing(page)? else { return Ok(Listed::default()) };
        if page.items.iter().any(|item| item.key.as_bytes() < &from[..]) {
            return Err(Error::Wrong("its list does not move on".into()));
        }
        let hold = |item: HoldItem| Ok((HoldKey::new(stored_kind(kind), item.key.as_str()), hold_of(item)?));
        let items = page.items.into_iter().map(hold).collect::<Result<_>>()?;
        Ok(listed(items, page.next.is_some()).cut_to(*limit))
    }

    async fn list_objects(&self, ids: RangeInclusive<ObjectId>, limit: usize) -> Result<Listed<ObjectItem>> {
        let Some(mut page) = unless_missing(self.bucket().objects_from(*ids.start(), limit).await)? else {
            return Ok(Listed::default());
        };
        let has_more = page.next.is_some() && page.items.last().is_some_and(|last| last.id < *ids.end());
        page.items.retain(|item| ids.contains(&item.id));
        Ok(listed(page.items, has_more).cut_to(limit))
    }
}

fn listed<T>(items: Vec<T>, has_more: bool) -> Listed<T> {
    Listed { has_more: has_more && !items.is_empty(), items, is_stale: Pulse::current().is_stale() }
}

struct Object {
    bucket: Bucket,
    info: ObjectInfo,
    /// The way to its bytes without a chunk list.
    plain: (Arc<Web>, Link),
}

#[async_trait]
impl RemoteBytes for Object {
    async fn open(&self, range: Range<u64>, seed: Arc<dyn Seed>) -> Result<OriginBody> {
        let mut pieces =
            self.bucket.observed(Pulse::current()).get_range(self.info.clone(), range.clone(), seed);
        let pieces = stream::poll_fn(move |cx| pieces.poll_recv(cx));
        let mut pieces = pieces.map(|piece| unless_missing(piece)?.ok_or(Error::Moved));
        match pieces.try_next().await {
            // An edge has no chunk list for an object that it cannot keep.
            Err(Error::Full) => {
                let ((web, link), size) = (&self.plain, self.info.size);
                range_of(
                    successful(web.send(link, Request::Download(range_header(&range, size))).await?)?,
                    range,
                    size,
                )
            }
            first => Ok(stream::iter(first?.map(Ok)).chain(pieces).boxed()),
        }
    }
}

fn hold_of(HoldItem { id, size, modified, metadata, .. }: HoldItem) -> Result<Hold> {
    if metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES {
        return Err(Error::Wrong("a hold has more metadata than any daemon keeps".into()));
    }
    let modified = modified.map_or(Ok(Timestamp::now()), |text| text.parse());
    let modified = modified.map_err(|cause| Error::Wrong(cause.to_string()))?;
    Ok(Hold::new(id.unwrap_or(UNKNOWN_ID), size, modified.into(), metadata))
}

fn condition_of(condition: Precondition) -> Condition {
    match condition {
        Precondition::Absent => Condition::Absent,
        Precondition::Present => Condition::Present,
        Precondition::Object(id) => Condition::Object(id),
        Precondition::Unchanged(hold) => Condition::Object(hold.object),
        Precondition::Any => Condition::Any,
    }
}

/// Only Quern's own word counts: a proxy's 404 says nothing about the object.
fn unless_missing<T>(answer: std::result::Result<T, quern_client::Error>) -> Result<Option<T>> {
    match answer {
        Err(quern_client::Error::Refused(problem))
            if ["bucket_not_found", "object_not_found", "name_not_found"]
                .contains(&problem.code.as_str()) =>
        {
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}

impl From<quern_client::Error> for Error {
    fn from(error: quern_client::Error) -> Self {
        use quern_client::Error::*;
        match error {
            // It sends `Retry-After` with every 503, but these are no matter of pace.
            Refused(ref problem) if problem.code == "stopping" => Self::Down(error.to_string()),
            Refused(ref problem) if problem.code == "read_only" => Self::Failed(error.to_string()),
            Refused(ref problem) if problem.code == "origin_changed" => Self::Moved,
            Refused(ref problem) if problem.code == "metadata_too_large" => Self::MetadataTooLarge,
            Refused(ref problem) => {
                Self::of_status(problem.status, Pulse::current().retry_after(), error.to_string())
            }
            Nonsense(_) | WrongId { .. } => Self::Wrong(error.to_string()),
            Source(cause) => cause.into(),
            _ => Self::down(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use quern_store::Metadata;

    use super::*;

    fn hold(modified: &str, metadata: Metadata) -> Result<Hold> {
        hold_of(HoldItem { key: "a".into(), id: None, size: 1, modified: Some(modified.into()), metadata })
    }

    #[test]
    fn any_date_from_an_origin_can_be_sent_on() {
        let sent = |date| httpdate::fmt_http_date(hold(date, Metadata::new()).unwrap().modified);
        assert_eq!(sent("1969-07-20T20:17:00Z"), "Thu, 01 Jan 1970 00:00:00 GMT");
        assert_eq!(sent("2001-09-09T01:46:40Z"), "Sun, 09 Sep 2001 01:46:40 GMT");
    }

    #[test]
    fn more_metadata_than_a_response_can_carry_is_refused() {
        let metadata = (0..40_000).map(|index| (format!("x-amz-meta-{index}"), String::new()));
        assert!(matches!(hold("2001-09-09T01:46:40Z", metadata.collect()), Err(Error::Wrong(_))));
    }
}
