//! An upload as a patch: references to an object that the server has, and the new bytes compressed.

use std::{
    collections::HashMap,
    io::{self, Read},
    mem,
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, Method};
use quern_proto::{
    ChunkId, Name, ObjectId,
    cut::MAX_CHUNK_BYTES,
    patch::{self, MAX_LITERAL_BYTES},
    wire::Stored,
};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::{
    Bucket, Error,
    seed::for_each_chunk,
    upload::{check_id, send_fed, shrank},
};

/// A longer run is told in parts, so that the server works on it meanwhile and sees no stall.
const MAX_COPY_BYTES: u64 = 16 << 20;

/// An object of the bucket, and where it has each of its chunks.
#[doc(hidden)]
#[derive(Clone)]
pub struct Base {
    pub(crate) id: ObjectId,
    offsets: Arc<HashMap<ChunkId, u64>>,
}

impl Bucket {
    /// As [`put`](Self::put), but sends only the chunks that `base` lacks. That is an object of this bucket,
    /// and the token needs the right to read it.
    pub async fn put_changes(
        &self,
        name: Option<&Name>,
        base: ObjectId,
        source: impl Read + Send + 'static,
        size_bytes: Option<u64>,
    ) -> Result<Stored, Error> {
        self.put_against(name, &self.base(base).await?, source, size_bytes).await
    }

    #[doc(hidden)]
    pub async fn base(&self, id: ObjectId) -> Result<Base, Error> {
        let (mut manifest, mut offsets) = (self.manifest(id), HashMap::new());
        while let Some(chunks) = manifest.next_page().await? {
            offsets.extend(chunks.into_iter().map(|chunk| (chunk.id, chunk.offset)));
        }
        Ok(Base { id, offsets: Arc::new(offsets) })
    }

    #[doc(hidden)]
    pub async fn put_against(
        &self,
        name: Option<&Name>,
        base: &Base,
        source: impl Read + Send + 'static,
        size_bytes: Option<u64>,
    ) -> Result<Stored, Error> {
        self.store_patch(&self.path_for(name), base, source, size_bytes).await
    }

    pub(crate) async fn store_patch(
        &self,
        path: &str,
        base: &Base,
        source: impl Read + Send + 'static,
        size_bytes: Option<u64>,
    ) -> Result<Stored, Error> {
        // Files under /proc claim to be empty.
        let size_bytes = size_bytes.filter(|&size| size > 0);
        let (stored, actual): (Stored, _) =
            self.send_patch(path, HeaderMap::new(), Some(base), source, size_bytes).await?;
        check_id(stored.id, actual).map(|()| stored)
    }

    /// Returns the answer, and the id of what `source` gave.
    pub(crate) async fn send_patch<T: DeserializeOwned>(
        &self,
        path: &str,
        headers: HeaderMap,
        base: Option<&Base>,
        source: impl Read + Send + 'static,
        size_bytes: Option<u64>,
    ) -> Result<(T, ObjectId), Error> {
        let offsets = base.map(|base| Arc::clone(&base.offsets)).unwrap_or_default();
        let base = base.map_or_else(|| "none".to_owned(), |base| base.id.to_string());
        let size = size_bytes.map(|size| format!("&size={size}")).unwrap_or_default();
        let mut head = self.client.request(Method::PUT, &format!("{path}?base={base}{size}"));
        if let Some(all) = head.headers_mut() {
            all.extend(headers);
        }
        send_fed(&self.client, head, move |sender| feed(source, size_bytes, &offsets, sender)).await
    }
}

fn feed(
    source: impl Read,
    size_bytes: Option<u64>,
    offsets: &HashMap<ChunkId, u64>,
    sender: &mpsc::Sender<Bytes>,
) -> io::Result<ObjectId> {
    let (mut hasher, mut run) = (blake3::Hasher::new(), Run::default());
    let send = |run: &mut Run| match run.take_record() {
        record if record.is_empty() => Ok(()),
        record => sender.blocking_send(record).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe)),
    };
    let sent = for_each_chunk(source.take(size_bytes.unwrap_or(u64::MAX)), |chunk| {
        hasher.update(chunk);
        let offset = if offsets.is_empty() { None } else { offsets.get(&ChunkId::of(chunk)).copied() };
        if !run.goes_on_with(offset) {
            send(&mut run)?;
        }
        run.push(chunk, offset);
        Ok(())
    });
    match sent.and_then(|()| send(&mut run)) {
        // The connection knows better why it stopped listening.
        _ if sender.is_closed() => {}
        Err(cause) => return Err(cause),
        Ok(()) if size_bytes.is_some_and(|size| hasher.count() < size) => return Err(shrank()),
        Ok(()) => drop(sender.blocking_send(Bytes::new())),
    }
    Ok(hasher.finalize().into())
}

/// Chunks that will make one record. At least one of the two parts is empty.
#[derive(Default)]
struct Run {
    copy: Range<u64>,
    literal: Vec<u8>,
}

impl Run {
    /// `offset` is where the base has the next chunk, if it does.
    fn goes_on_with(&self, offset: Option<u64>) -> bool {
        let Self { copy, literal } = self;
        match offset {
            Some(offset) => {
                literal.is_empty() && offset == copy.end && copy.end - copy.start < MAX_COPY_BYTES
            }
            None => copy.is_empty() && literal.len() + MAX_CHUNK_BYTES <= MAX_LITERAL_BYTES,
        }
    }

    fn push(&mut self, chunk: &[u8], offset: Option<u64>) {
        match offset {
            Some(offset) => {
                let start = if self.copy.is_empty() { offset } else { self.copy.start };
                self.copy = start..offset.saturating_add(chunk.len() as u64);
            }
            None => self.literal.extend(chunk),
        }
    }

    fn take_record(&mut self) -> Bytes {
        let mut record = Vec::new();
        patch::write_copy(mem::take(&mut self.copy), &mut record);
        patch::write_literal(&self.literal, &mut record);
        self.literal.clear();
        record.into()
    }
}
