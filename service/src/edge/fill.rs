//! Sees each fetch through to its end: a checked copy if its spans come to cover the object, and else nothing.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::stream;
use parking_lot::Mutex;
use quern_store::Hold;

use super::{
    check,
    copies::{Copies, new_hold},
    fetch::{Fetch, Follower},
    locate::Miss,
    room::Room,
    supply::Supply,
};
use crate::{
    error::{
        self,
        origin::{Error, Result},
    },
    origin::{
        backend::{UNKNOWN_SIZE, sha256_of},
        key::OriginKey,
    },
};

/// A fetch is at rest when nobody has read it for this long. If half of its object is there, the rest is then fetched.
const AT_REST_AFTER: Duration = Duration::from_secs(1);
/// For how much longer any other waits for more readers.
const LINGER: Duration = Duration::from_secs(60);
/// Their spans cannot be evicted, so those that wait have at most this part of the room.
const LINGERING_PARTS: u64 = 8;
const MAX_LINGERING: usize = 1024;

pub struct Fetcher {
    supply: Arc<Supply>,
    room: Room,
    /// That of each key's latest version.
    fetches: Mutex<HashMap<OriginKey, Arc<Fetch>>>,
    lingering_bytes: AtomicU64,
}

impl Fetcher {
    pub fn new(supply: Arc<Supply>, room: Room) -> Arc<Self> {
        Arc::new(Self { supply, room, fetches: Mutex::default(), lingering_bytes: AtomicU64::new(0) })
    }

    /// Joins the fetch of this version, or begins one. The error says why the object could not be kept.
    pub async fn follow(self: &Arc<Self>, miss: &Miss) -> error::Result<Follower> {
        if let Some(follower) = join(&self.fetches.lock(), miss) {
            return Ok(follower);
        }
        let size = miss.remote.hold.size;
        let max_bytes = if size == UNKNOWN_SIZE { self.room.for_unknown_size() } else { size };
        self.room.admit(if size == UNKNOWN_SIZE { 0 } else { size }, 0).await?;
        let mut fetches = self.fetches.lock();
        Ok(join(&fetches, miss).unwrap_or_else(|| {
            let follower = Follower::new(Fetch::new(Arc::clone(&self.supply), miss.clone(), max_bytes));
            fetches.insert(miss.state.key.clone(), Arc::clone(&follower.fetch));
            self.supply.origin.metrics.fetches.inc();
            tokio::spawn(Arc::clone(self).tend(Arc::clone(&follower.fetch)));
            follower
        }))
    }

    async fn tend(self: Arc<Self>, fetch: Arc<Fetch>) {
        let outcome = async {
            self.await_all_spans(&fetch).await?;
            self.keep(&fetch).await
        };
        let outcome = outcome.await;
        let key = fetch.miss.lock().state.key.clone();
        if let Err(error @ Error::Wrong(_)) = &outcome {
            self.condemn(&fetch, error.clone()).await;
        }
        fetch.end(outcome);
        fetch.free_memory();
        let mut fetches = self.fetches.lock();
        if fetches.get(&key).is_some_and(|latest| Arc::ptr_eq(latest, &fetch)) {
            fetches.remove(&key);
        }
    }

    /// Its bytes are wrong, so nobody else gets them.
    pub async fn condemn(&self, fetch: &Fetch, error: Error) {
        let state = Arc::clone(&fetch.miss.lock().state);
        state.forget_answer().await;
        if fetch.tally.borrow().outcome.is_none() {
            self.supply.origin.note_failure(&error);
        }
        fetch.end(Err(error));
    }

    async fn await_all_spans(&self, fetch: &Arc<Fetch>) -> Result<()> {
        let mut tally = fetch.tally.subscribe();
        loop {
            let (stored_bytes, size, is_running, has_readers, is_wanted, has_failed) = {
                let now = tally.borrow_and_update();
                now.outcome.clone().transpose()?;
                let has_failed = now.failure.is_some();
                (
                    now.stored_bytes,
                    now.size,
                    now.running_spans > 0,
                    now.readers > 0,
                    now.is_wanted_whole,
                    has_failed,
                )
            };
            if !is_running && stored_bytes == size {
                return Ok(());
            } else if !is_running && is_wanted {
                // A reader may have been quicker.
                if !fetch.fill_gap() && !tally.has_changed().unwrap_or(false) {
                    return Err(quern_store::Error::Interrupted.into());
                }
            } else if is_running || has_readers {
                tally.changed().await.ok();
            } else if tokio::time::timeout(AT_REST_AFTER, tally.changed()).await.is_err() {
                fetch.free_memory();
                if stored_bytes >= size / 2 && !has_failed {
                    fetch.want_whole();
                } else if !self.linger(stored_bytes, tally.changed()).await {
                    return Err(quern_store::Error::Interrupted.into());
                }
            }
        }
    }

    /// Says whether a reader came.
    async fn linger(&self, stored_bytes: u64, next_reader: impl Future) -> bool {
        let most_bytes = self.room.most_bytes().await.unwrap_or(0) / LINGERING_PARTS;
        let lingering_bytes = self.lingering_bytes.fetch_add(stored_bytes, Relaxed) + stored_bytes;
        let has_room = lingering_bytes <= most_bytes && self.fetches.lock().len() <= MAX_LINGERING;
        let came =
            tokio::time::timeout(if has_room { LINGER } else { AT_REST_AFTER }, next_reader).await.is_ok();
        self.lingering_bytes.fetch_sub(stored_bytes, Relaxed);
        came
    }

    /// Several spans are spliced, as the parts of an upload are: only the chunks at their seams are written anew.
    async fn keep(&self, fetch: &Arc<Fetch>) -> Result<Hold> {
        let (miss, size, whole) =
            (fetch.miss.lock().clone(), fetch.tally.borrow().size, fetch.whole.lock().take());
        let (received, digests) = match whole {
            Some(whole) => whole,
            None => {
                let pieces = stream::try_unfold(
                    (Follower::new(Arc::clone(fetch)), 0),
                    |(mut spans, offset)| async move {
                        let (piece, _) =
                            spans.read(offset..size).await?.ok_or(quern_store::Error::Interrupted)?;
                        let next = offset + piece.len() as u64;
                        Ok((next > offset).then_some((piece, (spans, next))))
                    },
                );
                self.supply
                    .local
                    .pipeline
                    .receive(check::algorithm(&miss).as_slice(), Some(size), pieces)
                    .await?
            }
        };
        check::verify(&miss, received.id, &digests)?;

        let Miss { state, answer, remote } = fetch.miss.lock().clone();
        let mut hold = remote.hold_on(received.id);
        hold.size = size;
        let turn = state.turn(&answer).await;
        let is_latest = self.fetches.lock().get(&state.key).is_some_and(|latest| Arc::ptr_eq(latest, fetch));
        let turn = turn.filter(|_| is_latest).ok_or(Error::Moved)?;
        received.commit(new_hold(&self.supply.local.name, &state.key, hold.clone())).await?;
        turn.confirm();
        if let Some(digest) = sha256_of(&hold.metadata).filter(|_| self.supply.origin.mirror().is_some()) {
            // Without it, the same bytes under another name are only fetched again.
            Copies(Arc::clone(&self.supply.local))
                .hold(&OriginKey::of_sha256(digest), hold.clone())
                .await
                .ok();
        }
        Ok(hold)
    }
}

fn join(fetches: &HashMap<OriginKey, Arc<Fetch>>, miss: &Miss) -> Option<Follower> {
    let fetch = fetches.get(&miss.state.key).filter(|fetch| fetch.tally.borrow().outcome.is_none())?;
    let mut known = fetch.miss.lock();
    let (earlier, hold) = (&known.remote.hold, &miss.remote.hold);
    let is_same = Arc::ptr_eq(&known.remote, &miss.remote)
        || (earlier.size == hold.size && miss.remote.has_bytes_of(&miss.state.key, earlier));
    if is_same && miss.answer.asked >= known.answer.asked {
        *known = miss.clone();
    }
    is_same.then(|| Follower::new(Arc::clone(fetch)))
}
