//! What the requests for one key share while any of them runs, and when each copy was last confirmed.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quern_proto::wire::HoldKind;
use quern_store::Hold;

use super::policy::CachePolicy;
use crate::{
    error::origin::Result,
    origin::{backend::Remote, key::OriginKey},
};

/// Past this, confirmations are forgotten early, which only costs requests to the origin.
const MAX_CONFIRMED_KEYS: usize = 1 << 18;
/// A client downloads an LFS object some time after the batch that found it. Its link renews itself.
pub const LINK_LIFE: Duration = Duration::from_secs(3600);

pub struct KeyStates {
    max_age: Mutex<Duration>,
    open: Mutex<HashMap<OriginKey, Weak<KeyState>>>,
    /// By a hash of the key, so that long names take no more memory.
    confirmed: Mutex<HashMap<blake3::Hash, Instant>>,
}

pub struct KeyState {
    pub key: OriginKey,
    /// A version that was read through but not kept, with the id that its origin does not know.
    pub learned: Mutex<Option<Hold>>,
    states: Arc<KeyStates>,
    latest: tokio::sync::Mutex<Option<(Answer, Instant)>>,
    /// Held by whoever changes the local hold.
    turn: tokio::sync::Mutex<()>,
    /// Counts the writes through this node, each of which outdates all earlier answers.
    writes: AtomicU64,
}

/// What the origin said of a key.
#[derive(Clone)]
pub struct Answer {
    pub found: Result<Option<Arc<Remote>>>,
    pub asked: Instant,
    writes: u64,
}

impl KeyStates {
    pub fn new(max_age: Duration) -> Arc<Self> {
        Arc::new(Self { max_age: Mutex::new(max_age), open: Mutex::default(), confirmed: Mutex::default() })
    }

    pub fn set_max_age(&self, max_age: Duration) {
        *self.max_age.lock() = max_age;
    }

    pub fn max_age(&self) -> Duration {
        *self.max_age.lock()
    }

    pub fn of(self: &Arc<Self>, key: &OriginKey) -> Arc<KeyState> {
        let mut open = self.open.lock();
        open.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Arc::new(KeyState {
                key: key.clone(),
                learned: Default::default(),
                states: Arc::clone(self),
                latest: Default::default(),
                turn: Default::default(),
                writes: AtomicU64::new(0),
            });
            open.insert(key.clone(), Arc::downgrade(&state));
            state
        })
    }

    /// How long ago the origin confirmed the local copy, unless that is more than the bucket allows.
    pub fn age(&self, key: &OriginKey) -> Option<Duration> {
        let hash = hash(key);
        self.confirmed.lock().get(&hash).map(Instant::elapsed).filter(|&age| age < self.max_age())
    }

    fn confirm(&self, key: &OriginKey, when: Instant) {
        if key.digest().is_some() {
            return;
        }
        let (hash, mut confirmed) = (hash(key), self.confirmed.lock());
        if confirmed.len() >= MAX_CONFIRMED_KEYS {
            let max_age = self.max_age();
            confirmed.retain(|_, when| when.elapsed() < max_age);
            if confirmed.len() > MAX_CONFIRMED_KEYS / 2 {
                confirmed.clear();
            }
        }
        confirmed.insert(hash, when);
    }
}

fn hash(key: &OriginKey) -> blake3::Hash {
    blake3::Hasher::new().update(&[key.kind as u8]).update(key.text.as_bytes()).finalize()
}

impl KeyState {
    /// Runs `ask`, unless another request's answer is as good. `is_urgent` takes none that began earlier.
    pub async fn answer(&self, is_urgent: bool, ask: impl Future<Output = Result<Option<Remote>>>) -> Answer {
        let arrived = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some((answer, answered)) = &*latest
            && self.is_current(answer)
            && match &answer.found {
                _ if answer.asked >= arrived => true,
                Ok(Some(remote)) => !is_urgent && answer.asked.elapsed() < self.life_of(remote),
                // Another node may have acknowledged the key since.
                Ok(None) => false,
                Err(_) => *answered >= arrived,
            }
        {
            return answer.clone();
        }
        let (asked, writes) = (Instant::now(), self.writes.load(SeqCst));
        let answer = Answer { found: ask.await.map(|found| found.map(Arc::new)), asked, writes };
        *latest = Some((answer.clone(), Instant::now()));
        answer
    }

    fn life_of(&self, remote: &Remote) -> Duration {
        match self.key.kind {
            HoldKind::Lfs => LINK_LIFE,
            _ => self.states.max_age().min(CachePolicy::of(&remote.hold.metadata).max_age),
        }
    }

    /// After a fetch has failed: the version that it wanted may be gone.
    pub async fn forget_answer(&self) {
        *self.latest.lock().await = None;
    }

    /// Until it is confirmed again, the local copy is not served without asking the origin.
    pub fn doubt(&self) {
        self.states.confirmed.lock().remove(&hash(&self.key));
    }

    fn is_current(&self, answer: &Answer) -> bool {
        answer.writes == self.writes.load(SeqCst)
    }

    /// The right to make the local hold agree with `answer`. `None` if a write has outdated that.
    pub async fn turn(&self, answer: &Answer) -> Option<Turn<'_>> {
        let _guard = self.turn.lock().await;
        self.is_current(answer).then_some(Turn { state: self, since: answer.asked, _guard })
    }

    /// The same, but `None` rather than a wait.
    pub fn free_turn(&self, answer: &Answer) -> Option<Turn<'_>> {
        let _guard = self.turn.try_lock().ok()?;
        self.is_current(answer).then_some(Turn { state: self, since: answer.asked, _guard })
    }

    /// Writes to one key take turns, so they reach the origin and the local store in the same order.
    pub async fn write(&self) -> Write<'_> {
        let _guard = self.turn.lock().await;
        Write { turn: Turn { state: self, since: Instant::now(), _guard }, is_complete: false }
    }
}

impl Drop for KeyState {
    fn drop(&mut self) {
        let mut open = self.states.open.lock();
        if open.get(&self.key).is_some_and(|state| state.strong_count() == 0) {
            open.remove(&self.key);
        }
    }
}

pub struct Turn<'a> {
    state: &'a KeyState,
    since: Instant,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

impl Turn<'_> {
    /// The local hold is now what the origin said.
    pub fn confirm(&self) {
        self.state.states.confirm(&self.state.key, self.since);
    }
}

/// Unless it is completed, nobody knows what the origin holds, and the next read asks.
pub struct Write<'a> {
    turn: Turn<'a>,
    is_complete: bool,
}

impl Write<'_> {
    pub fn complete(mut self) {
        self.is_complete = true;
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        self.turn.state.writes.fetch_add(1, SeqCst);
        if self.is_complete {
            self.turn.confirm();
        } else {
            self.turn.state.doubt();
        }
    }
}
