//! Reads of a bucket with an origin: from a copy, from a fetch while it runs, or straight from the origin.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use quern_proto::ObjectId;

use super::{
    check::{self, Pieces, checked},
    copies::LocalCopy,
    fetch::Follower,
    fill::Fetcher,
    locate::{Finder, Miss, Purpose, Whereabouts},
    policy::CachePolicy,
    supply::Supply,
};
use crate::{
    error::{Error, Result, origin},
    keeper::{Choose, Content, Found},
    origin::{
        backend::{OriginBody, known},
        key::OriginKey,
    },
    pipeline::hash::{Hashed, hash},
};

/// A smaller object is checked before its answer begins, so that a wrong one gets a proper error.
const STREAMED_FROM_BYTES: u64 = 256 << 10;
/// A range of an object up to this size fetches all of it, which takes hardly longer.
const FETCHED_WHOLE_BYTES: u64 = 1 << 20;
/// A whole read ends with its copy in place, unless that takes longer than this.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
/// For a read that meets a change at the origin, or damage in its copy.
const ATTEMPTS: usize = 3;

async fn retry<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(Error::Origin(origin::Error::Moved) | Error::Store(quern_store::Error::Damaged(_))) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

pub fn missing(key: &OriginKey) -> Error {
    key.id().map_or_else(|| Error::NoKey(key.hold_key()), Error::NoObject)
}

pub struct Reads {
    finder: Finder,
    fetcher: Arc<Fetcher>,
    supply: Arc<Supply>,
}

impl Reads {
    pub fn new(finder: Finder, fetcher: Arc<Fetcher>, supply: Arc<Supply>) -> Self {
        Self { finder, fetcher, supply }
    }

    pub async fn get<T>(
        &self,
        key: &OriginKey,
        purpose: Purpose,
        choose: &impl Choose<T>,
    ) -> Result<(T, Option<Content>)> {
        match retry(|| self.try_get(key, purpose, choose)).await {
            Err(error @ Error::Origin(_)) => {
                self.serve(self.finder.fallback(key).await?.ok_or(error)?, choose).await
            }
            outcome => outcome,
        }
    }

    async fn serve<T>(&self, copy: LocalCopy, choose: &impl Choose<T>) -> Result<(T, Option<Content>)> {
        let (choice, range) = choose(copy.found());
        let Some(range) = range else { return Ok((choice, None)) };
        self.supply.origin.metrics.saved_bytes.inc_by(range.end - range.start);
        let download = self.supply.local.blocking(|local| local.pipeline.downloads.start(copy.reader, range));
        Ok((choice, Some(Content::Stored(download.await?))))
    }

    async fn try_get<T>(
        &self,
        key: &OriginKey,
        purpose: Purpose,
        choose: &impl Choose<T>,
    ) -> Result<(T, Option<Content>)> {
        let miss = match self.finder.locate(key, purpose).await? {
            Whereabouts::Nowhere => return Err(missing(key)),
            Whereabouts::Away(miss) => miss,
            Whereabouts::Here(copy) => return self.serve(copy, choose).await,
        };
        let (mut choice, range) = choose(miss.found(miss.hold()));
        let Some(range) = range else { return Ok((choice, None)) };
        let size = miss.remote.hold.size;
        let mut pieces = if size < STREAMED_FROM_BYTES {
            let whole = Bytes::from(self.read(&miss, 0..size).await.try_collect::<Vec<_>>().await?.concat());
            let range;
            (choice, range) = choose(miss.found(miss.remote.hold_on(ObjectId::of(&whole))));
            let Some(range) = range else { return Ok((choice, None)) };
            stream::iter([Ok(whole.slice(range.start as usize..range.end as usize))]).boxed()
        } else {
            self.read(&miss, range).await
        };
        // An origin that fails at once still gets its client a proper error.
        let first = pieces.try_next().await?;
        let downloaded_bytes = self.supply.local.pipeline.downloaded_bytes();
        let pieces = stream::iter(first.map(Ok)).chain(pieces);
        let pieces = pieces.inspect_ok(move |piece| downloaded_bytes.inc_by(piece.len() as u64));
        Ok((choice, Some(Content::Fetching(pieces.boxed()))))
    }

    async fn read(&self, miss: &Miss, range: Range<u64>) -> Pieces {
        let (remote, whole) = (&miss.remote, 0..miss.remote.hold.size);
        let may_be_kept = CachePolicy::of(&remote.hold.metadata).may_be_kept;
        let follower = if may_be_kept { self.fetcher.follow(miss).await.ok() } else { None };
        let is_as_quick =
            follower.is_some() && (whole.end <= FETCHED_WHOLE_BYTES || !remote.source.takes_ranges());
        if range != whole && !is_as_quick && !self.supply.origin.checks_ranges {
            return self.gather(miss, follower, range);
        }
        let fetch =
            follower.as_ref().map(|follower| Arc::clone(&follower.fetch)).inspect(|fetch| fetch.want_whole());
        let (pieces, algorithm) = (self.gather(miss, follower, whole), check::algorithm(miss));
        let (miss, fetcher, origin) =
            (miss.clone(), Arc::clone(&self.fetcher), Arc::clone(&self.supply.origin));
        let judge = async move |Hashed { id, digests, .. }| {
            let verdict = check::verify(&miss, id, &digests);
            match (&verdict, fetch) {
                (Ok(()), Some(fetch)) => drop(tokio::time::timeout(COMMIT_PATIENCE, fetch.finished()).await),
                (Ok(()), None) => miss.learn(id),
                (Err(error), Some(fetch)) => fetcher.condemn(&fetch, error.clone()).await,
                (Err(error), None) => origin.note_failure(error),
            }
            Ok(verdict?)
        };
        checked(&self.supply.local.pipeline, algorithm, pieces, range, judge)
    }

    /// Not checked as a whole. What the fetch cannot give comes straight from the origin, at the reader's pace.
    fn gather(&self, miss: &Miss, follower: Option<Follower>, range: Range<u64>) -> Pieces {
        let (supply, miss) = (Arc::clone(&self.supply), miss.clone());
        let gathering = Gathering { supply, miss, follower, direct: None, rest: range };
        let pieces = stream::try_unfold(gathering, |mut gathering| async {
            Ok(gathering.next().await?.map(|piece| (piece, gathering)))
        });
        pieces.boxed()
    }

    /// Whether reading the object would need a fetch.
    pub async fn is_away(&self, key: &OriginKey) -> Result<bool> {
        Ok(matches!(self.finder.locate(key, Purpose::Look).await?, Whereabouts::Away(_)))
    }

    /// Fetches the object if nobody knows its id yet.
    pub async fn identify(&self, key: &OriginKey) -> Result<()> {
        retry(|| self.try_identify(key)).await
    }

    async fn try_identify(&self, key: &OriginKey) -> Result<()> {
        let Whereabouts::Away(miss) = self.finder.locate(key, Purpose::Look).await? else { return Ok(()) };
        if known(miss.found(miss.hold()).id).is_some() {
            return Ok(());
        }
        if CachePolicy::of(&miss.remote.hold.metadata).may_be_kept
            && let Ok(follower) = self.fetcher.follow(&miss).await
        {
            return keep(&miss, follower).await.map(drop);
        }
        let (pieces, algorithm) =
            (self.gather(&miss, None, 0..miss.remote.hold.size), check::algorithm(&miss));
        let Hashed { id, digests, .. } =
            hash(&self.supply.local.pipeline.digest_pools, algorithm.as_slice(), pieces).await?;
        Ok(check::verify(&miss, id, &digests).map(|()| miss.learn(id))?)
    }

    /// Returns once this node has a copy.
    pub async fn bring(&self, key: &OriginKey, purpose: Purpose) -> Result<Found> {
        retry(|| self.try_bring(key, purpose)).await
    }

    async fn try_bring(&self, key: &OriginKey, purpose: Purpose) -> Result<Found> {
        let whereabouts = self.finder.locate(key, purpose).await?;
        if purpose == Purpose::Look && !matches!(whereabouts, Whereabouts::Here(_)) {
            self.supply.origin.metrics.misses.inc();
        }
        match whereabouts {
            Whereabouts::Nowhere => Err(missing(key)),
            Whereabouts::Here(copy) => Ok(copy.found()),
            Whereabouts::Away(miss)
                if purpose == Purpose::Confirm
                    && !CachePolicy::of(&miss.remote.hold.metadata).may_be_kept =>
            {
                Err(origin::Error::unsupported("the object's Cache-Control forbids a copy").into())
            }
            Whereabouts::Away(miss) => keep(&miss, self.fetcher.follow(&miss).await?).await,
        }
    }
}

async fn keep(miss: &Miss, follower: Follower) -> Result<Found> {
    follower.fetch.want_whole();
    Ok(miss.found(follower.fetch.finished().await?))
}

struct Gathering {
    supply: Arc<Supply>,
    miss: Miss,
    follower: Option<Follower>,
    direct: Option<OriginBody>,
    rest: Range<u64>,
}

impl Gathering {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let Self { supply, miss, follower, direct, rest } = self;
        if let Some(shared) = follower {
            let read =
                if rest.is_empty() { Some((Bytes::new(), false)) } else { shared.read(rest.clone()).await? };
            if let Some((piece, is_shared)) = read {
                rest.start += piece.len() as u64;
                supply.origin.metrics.saved_bytes.inc_by(if is_shared { piece.len() as u64 } else { 0 });
                return Ok(Some(piece).filter(|piece| !piece.is_empty()));
            }
            *follower = None;
        }
        let direct = direct.get_or_insert_with(|| {
            supply.origin.metrics.fetches.inc();
            supply.open(miss, rest.clone())
        });
        let piece = direct.try_next().await;
        if piece.is_err() {
            miss.state.forget_answer().await;
        }
        Ok(piece?)
    }
}
