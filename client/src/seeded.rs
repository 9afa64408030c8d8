//! A download by manifest: chunks that the seed has are read there, those whose bases it has arrive as deltas,
//! and the rest arrive compressed.

use std::{collections::HashMap, io, ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use quern_proto::{
    ChunkId,
    cut::{MAX_CHUNK_BYTES, MIN_CHUNK_BYTES},
    lens::MAX_BASES,
    limits::MAX_PAGE_ITEMS,
    patch::Delta,
    wire::{BaseChunk, ListedChunk, ManifestChunk},
};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{Bucket, Download, Error, Key, ObjectInfo, Pages, Seed, literals::Literals, upload::joined};

/// Chunks that one blocking task reads from the seed.
const CHUNKS_PER_READ: usize = 16;
/// Rebuilding a delta takes a core far longer than receiving it.
const READS_AT_ONCE: usize = 8;
const QUEUED_PIECES: usize = 16;

impl Bucket {
    /// Downloads an object, but for the chunks that `seed` has.
    pub fn get_changes(&self, info: ObjectInfo, seed: Arc<dyn Seed>) -> Download {
        Download::seeded(info.clone(), self.get_range(info.clone(), 0..info.size, seed))
    }

    /// The same for a range. Each chunk is checked against the object's chunk list, and nothing against its id.
    #[doc(hidden)]
    pub fn get_range(
        &self,
        info: ObjectInfo,
        range: Range<u64>,
        seed: Arc<dyn Seed>,
    ) -> mpsc::Receiver<Result<Bytes, Error>> {
        let (pieces, receiver) = mpsc::channel(QUEUED_PIECES);
        let assembly = Assembly { bucket: self.clone(), info, range, seed, pieces };
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = assembly.run() => outcome,
                () = assembly.pieces.closed() => Ok(()),
            };
            if let Err(error) = outcome {
                let _reader_gone = assembly.pieces.send(Err(error)).await;
            }
        });
        receiver
    }
}

struct Assembly {
    bucket: Bucket,
    info: ObjectInfo,
    range: Range<u64>,
    seed: Arc<dyn Seed>,
    pieces: mpsc::Sender<Result<Bytes, Error>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Seed,
    Delta,
    Literal,
}

/// A page of the manifest, with where each chunk is to come from, and the answers that bring them.
struct Plan {
    chunks: Vec<(ListedChunk, Source)>,
    deltas: Literals,
    literals: Literals,
}

/// What has arrived of a chunk.
enum Arrived {
    Nothing,
    Delta(Delta),
    Checked(Bytes),
}

impl Assembly {
    async fn run(&self) -> Result<(), Error> {
        let (size, Range { start, end }) = (self.info.size, self.range.clone());
        if size <= MAX_CHUNK_BYTES as u64 {
            // The manifest would cost a round trip and save next to nothing.
            return self.fetch(0, size, ChunkId::from_bytes(*self.info.id.as_bytes())).await;
        }
        let path = format!("{}/manifest", self.bucket.path_of(&Key::Id(self.info.id)));
        let limit = (end.saturating_sub(start) / MIN_CHUNK_BYTES as u64 + 2).min(MAX_PAGE_ITEMS as u64);
        let mut manifest =
            Pages::<ListedChunk>::of_manifest_from(self.bucket.client.clone(), &path, start, limit as usize);
        let mut page = manifest.next_page().await?;
        let mut offset = page.iter().flatten().next().map_or(start, |first| first.chunk.offset.min(start));
        while let Some(mut chunks) = page {
            chunks.retain(|listed| listed.chunk.offset < end);
            for ListedChunk { chunk, .. } in &chunks {
                if chunk.offset != offset || !(1..=MAX_CHUNK_BYTES).contains(&(chunk.size as usize)) {
                    return Err(Error::nonsense("its manifest has a gap or a chunk of an impossible size"));
                }
                offset = offset.saturating_add(chunk.size.into());
            }
            if offset > size || !(1..=MAX_PAGE_ITEMS).contains(&chunks.len()) {
                return Err(Error::nonsense("its manifest has too many chunks, or an empty page"));
            }
            let assembled = async { self.assemble(self.plan(chunks).await?).await };
            let next_page = async { if offset < end { manifest.next_page().await } else { Ok(None) } };
            ((), page) = tokio::try_join!(assembled, next_page)?;
        }
        Ok(())
    }

    async fn plan(&self, chunks: Vec<ListedChunk>) -> Result<Plan, Error> {
        let seed = Arc::clone(&self.seed);
        let choose = move |listed: ListedChunk| {
            let has = |base: &BaseChunk| base.size as usize <= MAX_CHUNK_BYTES && seed.has(&as_chunk(base));
            let source = match &listed.bases {
                _ if seed.has(&listed.chunk) => Source::Seed,
                Some(bases) if bases.len() <= MAX_BASES && bases.iter().all(has) => Source::Delta,
                _ => Source::Literal,
            };
            (listed, source)
        };
        let chunks =
            joined(spawn_blocking(move || Ok(Vec::from_iter(chunks.into_iter().map(choose))))).await?;
        let request = |source| {
            let runs = chunks.chunk_by(|one, next| one.1 == next.1).filter(|run| run[0].1 == source);
            let ranges = runs
                .map(|run| (run[0].0.chunk.offset, run.iter().map(|it| u64::from(it.0.chunk.size)).sum()));
            Literals::request(&self.bucket, self.info.id, ranges.collect(), source == Source::Delta)
        };
        let (deltas, literals) = tokio::try_join!(request(Source::Delta), request(Source::Literal))?;
        Ok(Plan { chunks, deltas, literals })
    }

    async fn assemble(&self, Plan { chunks, mut deltas, mut literals }: Plan) -> Result<(), Error> {
        let state = (chunks.chunks(CHUNKS_PER_READ), &mut deltas, &mut literals);
        let groups = stream::try_unfold(state, |(mut groups, deltas, literals)| async move {
            let Some(group) = groups.next() else { return Ok(None) };
            let mut arrived = Vec::with_capacity(group.len());
            for (listed, source) in group {
                let answer = if *source == Source::Delta { &mut *deltas } else { &mut *literals };
                let what = match source {
                    Source::Seed => Arrived::Nothing,
                    Source::Delta if let Some(delta) = answer.take_delta().await? => Arrived::Delta(delta),
                    _ => Arrived::Checked(
                        take_checked(answer, listed.chunk.size.into(), listed.chunk.id).await?,
                    ),
                };
                arrived.push((listed.clone(), what));
            }
            let seed = Arc::clone(&self.seed);
            let completed = joined(spawn_blocking(move || Ok(complete(&*seed, arrived))));
            Ok::<_, Error>(Some((completed, (groups, deltas, literals))))
        });
        let mut groups = groups.try_buffered(READS_AT_ONCE).boxed();
        while let Some(group) = groups.try_next().await? {
            for (chunk, bytes) in group {
                match bytes {
                    Some(bytes) => self.emit(chunk.offset, bytes).await?,
                    // The seed has changed since it was asked, or the server has made another delta.
                    None => self.fetch(chunk.offset, chunk.size.into(), chunk.id).await?,
                }
            }
        }
        drop(groups);
        tokio::try_join!(deltas.finish(), literals.finish()).map(drop)
    }

    async fn fetch(&self, offset: u64, size_bytes: u64, id: ChunkId) -> Result<(), Error> {
        let mut literals =
            Literals::request(&self.bucket, self.info.id, vec![(offset, size_bytes)], false).await?;
        let bytes = take_checked(&mut literals, size_bytes, id).await?;
        literals.finish().await?;
        self.emit(offset, bytes).await
    }

    /// Passes on what the range has of the bytes at `offset`.
    async fn emit(&self, offset: u64, bytes: Bytes) -> Result<(), Error> {
        let index = |position: u64| position.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let (start, end) = (index(self.range.start), index(self.range.end));
        if start >= end {
            return Ok(());
        }
        let sent = self.pieces.send(Ok(bytes.slice(start..end))).await;
        sent.map_err(|_| Error::Source(io::ErrorKind::BrokenPipe.into()))
    }
}

async fn take_checked(literals: &mut Literals, size_bytes: u64, id: ChunkId) -> Result<Bytes, Error> {
    let mut bytes = Bytes::new();
    while (bytes.len() as u64) < size_bytes {
        let more = literals.take(size_bytes - bytes.len() as u64).await?;
        bytes = if bytes.is_empty() { more } else { [bytes, more].concat().into() };
    }
    if ChunkId::of(&bytes) == id { Ok(bytes) } else { Err(Error::nonsense("a chunk does not match its id")) }
}

fn as_chunk(&BaseChunk { id, size }: &BaseChunk) -> ManifestChunk {
    ManifestChunk { id, offset: 0, size }
}

/// Each chunk's checked bytes, as far as the seed has what they need. It blocks.
fn complete(seed: &dyn Seed, group: Vec<(ListedChunk, Arrived)>) -> Vec<(ManifestChunk, Option<Bytes>)> {
    let mut known_bases = HashMap::new();
    let mut rebuild = |ListedChunk { chunk, bases }: &ListedChunk, delta: Delta| {
        let (mut prefix, mut bytes) = (Vec::new(), vec![0; chunk.size as usize]);
        for base in bases.iter().flatten() {
            prefix.extend_from_slice(
                known_bases.entry(base.id).or_insert_with(|| seed.read(&as_chunk(base))).as_ref()?,
            );
        }
        delta.codec.decode(&delta.body, &prefix, &mut bytes).ok()?;
        (ChunkId::of(&bytes) == chunk.id).then_some(bytes)
    };
    let complete = |(listed, arrived): (ListedChunk, Arrived)| match arrived {
        Arrived::Nothing => (listed.chunk, seed.read(&listed.chunk).map(Bytes::from)),
        Arrived::Delta(delta) => (listed.chunk, rebuild(&listed, delta).map(Bytes::from)),
        Arrived::Checked(bytes) => (listed.chunk, Some(bytes)),
    };
    group.into_iter().map(complete).collect()
}
