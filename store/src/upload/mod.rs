//! Uploads: look up each segment's chunks, write the bodies of the new ones, then commit.

mod allowance;
mod claims;
mod commit;
mod lookup;
mod outbox;
mod scratch;

use std::sync::Arc;

use parking_lot::Mutex;
use quern_proto::{ChunkId, Codec, Hint, ObjectId, cut::MAX_CHUNK_BYTES, limits::MAX_OBJECT_BYTES};

use self::{
    claims::Owner,
    lookup::{Index, Lacking, Progress},
    outbox::{Dispatch, Outbox},
};
pub use self::{commit::Committed, scratch::Scratch};
use crate::{
    bodies::{MAX_BODY_BYTES, Sealer, Trays},
    db::rows::FileNumber,
    ledger::Ledger,
    pins::Pins,
    space::Room,
    types::{Error, NewHold, Result},
};

/// Keeps a file's ordinals from running out, however many bodies one write adds to a nearly full file.
const MAX_CHUNKS_PER_LOOKUP: usize = FileNumber::MAX_BODIES as usize / 256;

/// An object on its way in. It pins whatever it looks up. Dropping the last handle, and the last
/// [`Claims`], without a commit abandons it.
#[derive(Clone)]
pub struct Upload {
    /// The first error ends the upload, and so does its commit.
    progress: Arc<Mutex<Result<Progress>>>,
    outbox: Arc<Outbox>,
}

/// Begins uploads.
pub struct Uploads {
    index: Arc<Index>,
    dispatch: Arc<Dispatch>,
}

impl Uploads {
    pub fn open(
        ledger: Arc<Ledger>,
        pins: Arc<Pins>,
        room: Arc<Room>,
        trays: Arc<Trays>,
        sealer: Arc<Sealer>,
    ) -> Result<Self> {
        Ok(Self {
            index: Index::open(ledger.clone(), pins)?,
            dispatch: Dispatch::new(ledger, room, trays, sealer),
        })
    }

    pub fn begin(&self) -> Upload {
        let outbox = Outbox::new(self.dispatch.clone());
        Upload {
            progress: Arc::new(Mutex::new(Ok(Progress::new(self.index.clone(), outbox.clone())))),
            outbox,
        }
    }

    pub fn scratch(&self) -> Scratch {
        Scratch::new(self.dispatch.room.clone(), self.dispatch.ledger.clone())
    }
}

impl Upload {
    /// Says how large the object will be. An upload that is sure to fit may evict all that it needs to,
    /// and any other only a third of the caches.
    pub fn expect(&self, size: u64) {
        self.outbox.allowance.expect(size);
    }

    /// Appends the next chunks, given as ids and sizes, and claims those that the store lacks or has
    /// marked damaged. Call it in object order. It never waits for another upload.
    ///
    /// `hint` is asked about a chunk that nobody has claimed, under a lock, and may save a read of the
    /// index. A wrong [`Hint::SurelyNew`] stores the chunk twice, and harms nothing else.
    pub fn lookup(&self, chunks: &[(ChunkId, u32)], hint: &dyn Fn(usize) -> Hint) -> Result<Claims> {
        self.outbox.set_resting(false);
        let mut state = self.progress.lock();
        let progress = state.as_mut().map_err(|error| error.clone())?;
        check_chunks(chunks, progress.draft.size)
            .and_then(|()| progress.look_up(chunks, hint))
            .map(|lacking| Claims { lacking, outbox: self.outbox.clone() })
            .inspect_err(|error| *state = Err(error.clone()))
    }

    /// The sender has stalled: until the next lookup, whatever is written is sealed at once, so that the
    /// upload holds no file and no buffer. Does not block.
    pub fn rest(&self) {
        self.outbox.set_resting(true);
        self.outbox.flush();
    }

    /// Makes the object durable and visible under `hold`. Call it after every write has returned.
    ///
    /// It does not block. `done` runs exactly once, on one of the store's threads or on this one, and
    /// must neither block nor call the store.
    pub fn commit(
        &self,
        id: ObjectId,
        size: u64,
        hold: NewHold,
        done: impl FnOnce(Result<Committed>) + Send + 'static,
    ) {
        let ended = Err(Error::Invalid("the upload has already been committed".into()));
        let progress = std::mem::replace(&mut *self.progress.lock(), ended).and_then(|progress| {
            if progress.draft.size != size {
                return Err(Error::Invalid(format!(
                    "the chunks add up to {} bytes, not {size}",
                    progress.draft.size
                )));
            }
            hold.check(id).map(|()| progress)
        });
        match progress {
            Ok(progress) => commit::start(&self.outbox, progress, id, hold, done),
            Err(error) => done(Err(error)),
        }
    }
}

fn check_chunks(chunks: &[(ChunkId, u32)], earlier_bytes: u64) -> Result<()> {
    let mut sizes = chunks.iter().map(|&(_, size)| u64::from(size));
    let broken_rule = if chunks.len() > MAX_CHUNKS_PER_LOOKUP {
        format!("a lookup takes at most {MAX_CHUNKS_PER_LOOKUP} chunks")
    } else if earlier_bytes + sizes.clone().sum::<u64>() > MAX_OBJECT_BYTES {
        format!("an object has at most {MAX_OBJECT_BYTES} bytes")
    } else if sizes.any(|size| size == 0 || size > MAX_CHUNK_BYTES as u64) {
        format!("a chunk has 1 to {MAX_CHUNK_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(broken_rule))
}

/// The chunks of one lookup whose bodies the store wants.
///
/// Write them even if the sender has gone, since other uploads may count on them: dropping them
/// unwritten fails those uploads, and this one, with [`Error::Interrupted`].
pub struct Claims {
    lacking: Lacking,
    outbox: Arc<Outbox>,
}

impl Claims {
    /// Ascending indices into the lookup's chunks. A chunk that repeats is wanted once.
    pub fn wanted(&self) -> &[usize] {
        &self.lacking.wanted
    }

    /// How many reads of the index the hints saved.
    pub fn lookups_skipped(&self) -> usize {
        self.lacking.lookups_skipped
    }

    /// Copies one body for each wanted chunk onward, from any thread and in any order among the
    /// upload's claims. It waits for no sync, only as back-pressure.
    pub fn write<'a>(self, bodies: impl Iterator<Item = (Codec, &'a [u8])>) -> Result<()> {
        let (codecs, bodies): (Vec<_>, Vec<_>) = bodies.unzip();
        let checked = self.check_bodies(&codecs, &bodies);
        let Some(mut claimed) = self.lacking.claimed else { return checked };
        checked
            .and_then(|()| self.outbox.dispatch.room.check_writable())
            .inspect_err(|error| claimed.fail(error))?;
        for ((chunk, codec), body) in claimed.chunks.iter_mut().zip(codecs).zip(&bodies) {
            chunk.row.codec = codec;
            chunk.row.body_bytes = body.len() as u32;
        }
        self.outbox.write(claimed, &bodies)
    }

    fn check_bodies(&self, codecs: &[Codec], bodies: &[&[u8]]) -> Result<()> {
        let broken_rule = if bodies.len() != self.lacking.wanted.len() {
            format!("{} bodies were wanted, and {} given", self.lacking.wanted.len(), bodies.len())
        } else if !codecs.iter().all(|codec| Codec::STANDARD.contains(codec)) {
            "an upload cannot write a delta, or through a lens".to_owned()
        } else if bodies.iter().any(|body| body.is_empty() || body.len() > MAX_BODY_BYTES) {
            format!("a body has 1 to {MAX_BODY_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(broken_rule))
    }
}
