//! Decides whether a local copy will do, and brings the local hold into line with the origin's.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use parking_lot::Mutex;
use quern_proto::ObjectId;
use quern_store::Hold;

use super::{
    copies::{Copies, LocalCopy},
    key_state::{Answer, KeyState, KeyStates, LINK_LIFE},
};
use crate::{
    error::{Result, origin},
    keeper::Found,
    origin::{
        backend::{Remote, age_of, known, sha256_of},
        key::OriginKey,
        watched::Origin,
    },
};

/// What the origin said of so many misses is kept for the ranges and downloads that follow.
const MAX_RECENT_MISSES: usize = 1 << 14;

pub enum Whereabouts {
    Here(LocalCopy),
    Away(Miss),
    Nowhere,
}

/// An object that the origin has and this node lacks.
#[derive(Clone)]
pub struct Miss {
    pub state: Arc<KeyState>,
    pub answer: Answer,
    pub remote: Arc<Remote>,
}

impl Miss {
    /// The origin's hold, with the id if that has been learned since.
    pub fn hold(&self) -> Hold {
        let learned = self.state.learned.lock();
        let learned = learned.as_ref().filter(|it| self.remote.has_bytes_of(&self.state.key, it));
        self.remote.hold_on(learned.map_or(self.remote.hold.object, |it| it.object))
    }

    pub fn learn(&self, id: ObjectId) {
        *self.state.learned.lock() = Some(self.remote.hold_on(id));
    }

    pub fn found(&self, hold: Hold) -> Found {
        let id = self.state.key.id();
        Found { id: id.unwrap_or(hold.object), size: hold.size, hold: id.is_none().then_some(hold) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A client gets the bytes or their description. It counts in the metrics.
    Read,
    /// The same, for a client that wants the origin asked if it can be.
    Recheck,
    /// The daemon needs it for a step of something else.
    Look,
    /// Only the origin's present word will do.
    Confirm,
}

#[derive(Clone)]
pub struct Finder {
    origin: Arc<Origin>,
    copies: Copies,
    states: Arc<KeyStates>,
    recent_misses: Arc<Mutex<VecDeque<RecentMiss>>>,
}

type RecentMiss = (Instant, Arc<KeyState>);

impl Finder {
    pub fn new(origin: Arc<Origin>, copies: Copies, states: Arc<KeyStates>) -> Self {
        Self { origin, copies, states, recent_misses: Arc::default() }
    }

    fn remember(&self, state: &Arc<KeyState>) {
        let mut recent = self.recent_misses.lock();
        if recent.back().is_none_or(|(_, last)| !Arc::ptr_eq(last, state)) {
            recent.push_back((Instant::now(), Arc::clone(state)));
        }
        while recent.len() > MAX_RECENT_MISSES
            || recent.front().is_some_and(|(when, _)| when.elapsed() > LINK_LIFE)
        {
            recent.pop_front();
        }
    }

    /// Asks about all in one request, whose answers serve the reads that follow.
    pub async fn find_all(&self, keys: &[OriginKey]) -> Vec<origin::Result<Option<Arc<Remote>>>> {
        if keys.is_empty() {
            return Vec::new();
        }
        let answers = match self.origin.find_all(keys).await {
            Ok(answers) => answers,
            Err(error) => return vec![Err(error); keys.len()],
        };
        let mut found = Vec::new();
        for (key, answer) in keys.iter().zip(answers) {
            let state = self.states.of(key);
            found.push(state.answer(true, std::future::ready(answer)).await.found);
            self.remember(&state);
        }
        found
    }

    pub async fn locate(&self, key: &OriginKey, purpose: Purpose) -> Result<Whereabouts> {
        let origin = &self.origin;
        let count = |result: &prometheus::IntCounter| {
            result.inc_by(matches!(purpose, Purpose::Read | Purpose::Recheck).into())
        };
        let may_be_stale = |copy: &LocalCopy| purpose != Purpose::Confirm && copy.policy().may_be_stale;
        let must_ask = matches!(purpose, Purpose::Confirm | Purpose::Recheck);
        // Asked first, since a copy that is read later can only be newer.
        let (age, is_hash) = (self.states.age(key), key.digest().is_some());
        let (is_unavailable, is_mirror) = (origin.is_unavailable(), origin.mirror().is_some());
        if (is_hash || is_unavailable || (!must_ask && (is_mirror || age.is_some())))
            && let Some(copy) = self.copy_of(key).await?
        {
            let age =
                copy.hold.as_ref().filter(|_| is_mirror).and_then(|hold| age_of(&hold.metadata)).or(age);
            let is_fresh = is_hash || age.is_some_and(|age| !must_ask && age < copy.policy().max_age);
            if is_fresh || (is_unavailable && may_be_stale(&copy)) {
                count(if is_fresh { &origin.metrics.hits } else { &origin.metrics.stale });
                return Ok(Whereabouts::Here(copy));
            }
        }

        let state = self.states.of(key);
        let answer = state.answer(must_ask, origin.find(key)).await;
        let copy = self.copy_of(key).await?;
        let remote = match (answer.found.clone(), copy) {
            (Ok(Some(remote)), copy) => match self.reuse(key, &remote, copy).await? {
                Some(copy) => {
                    count(&origin.metrics.revalidated);
                    return self
                        .adopt(key, Miss { state, answer, remote }, copy)
                        .await
                        .map(Whereabouts::Here);
                }
                None => remote,
            },
            (Ok(None), copy) => {
                state.doubt();
                count(&origin.metrics.misses);
                if let Some(_turn) = copy.and_then(|_| state.free_turn(&answer)) {
                    self.copies.release(key.hold_key()).await?;
                }
                return Ok(Whereabouts::Nowhere);
            }
            (Err(_), Some(copy)) if may_be_stale(&copy) => {
                count(&origin.metrics.stale);
                return Ok(Whereabouts::Here(copy));
            }
            (Err(error), _) => return Err(error.into()),
        };
        // A client whose conditional write has just lost must find the winner when it reads again.
        state.doubt();
        count(&origin.metrics.misses);
        self.remember(&state);
        Ok(Whereabouts::Away(Miss { state, answer, remote }))
    }

    async fn copy_of(&self, key: &OriginKey) -> Result<Option<LocalCopy>> {
        match (
            self.copies.find(key).await?,
            self.origin.mirror().and_then(|mirror| mirror.sha256_in(&key.text)),
        ) {
            (None, Some(digest)) => {
                let same = self.copies.find(&OriginKey::of_sha256(digest)).await?;
                Ok(same.map(|copy| LocalCopy { is_borrowed: true, ..copy }))
            }
            (copy, _) => Ok(copy),
        }
    }

    /// A mirror's earlier version, for when the origin tells of a newer one and then fails to send it.
    pub async fn fallback(&self, key: &OriginKey) -> Result<Option<LocalCopy>> {
        let copy = if self.origin.mirror().is_some() { self.copies.find(key).await? } else { None };
        Ok(copy.filter(|copy| copy.policy().may_be_stale).inspect(|_| self.origin.metrics.stale.inc()))
    }

    /// The key's own copy if it is still right, or else the same object under another key of the bucket.
    async fn reuse(
        &self,
        key: &OriginKey,
        remote: &Remote,
        copy: Option<LocalCopy>,
    ) -> Result<Option<LocalCopy>> {
        let is_right =
            |copy: &LocalCopy| copy.hold.as_ref().is_none_or(|hold| remote.has_bytes_of(key, hold));
        // A key that is a hash needs its own check, so the origin's word for the id is not enough.
        let by_id = known(remote.hold.object).map(OriginKey::of_id);
        let by_hash = by_id.or(sha256_of(&remote.hold.metadata).map(OriginKey::of_sha256));
        match (copy.filter(is_right), by_hash.filter(|_| key.digest().is_none())) {
            (None, Some(same)) => {
                Ok(self.copies.find(&same).await?.map(|copy| LocalCopy { is_borrowed: true, ..copy }))
            }
            (copy, _) => Ok(copy),
        }
    }

    /// Gives a copy of the right bytes the origin's metadata and date.
    async fn adopt(&self, key: &OriginKey, miss: Miss, mut copy: LocalCopy) -> Result<LocalCopy> {
        if key.digest().is_some() {
            return Ok(copy);
        }
        let (own, mut hold) =
            (copy.hold.take().filter(|_| !copy.is_borrowed), miss.remote.hold_on(copy.reader.id()));
        hold.size = copy.reader.size();
        // Most mirrors' origins tell no date, and a new one each time would cost a write.
        if let Some(own) = own.as_ref().filter(|_| self.origin.mirror().is_some()) {
            hold.modified = own.modified;
        }
        if let Some(turn) = miss.state.free_turn(&miss.answer) {
            // The answer stands even if the store cannot note it.
            if own.as_ref() == Some(&hold) || self.copies.hold(key, hold.clone()).await.is_ok() {
                turn.confirm();
            }
        }
        copy.hold = Some(hold);
        Ok(copy)
    }
}
