//! Moving only what changed: an upload told as a patch, and the parts of an object that a reader lacks.

use std::{fmt::Display, ops::Range, sync::Arc};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use quern_proto::{
    ObjectId,
    patch::{Parser, Record},
};

use crate::{
    buckets::{open::Readable, traffic::Counted},
    error::Result,
    pipeline::download::Recipient,
};

/// The bytes that a patch stands for, to be uploaded like any others. `size` is what they must come to.
pub async fn expand<E: Display + 'static>(
    base: Option<(Readable, ObjectId)>,
    size: Option<u64>,
    patch: impl Stream<Item = std::result::Result<Bytes, E>> + Send + Unpin + 'static,
) -> Result<BoxStream<'static, anyhow::Result<Bytes>>> {
    let base = match base {
        Some((bucket, id)) => {
            Some((bucket.reader(id).await?, Arc::clone(&bucket.local().pipeline.downloads)))
        }
        None => None,
    };
    let expanded = records(patch, size).and_then(move |record| {
        std::future::ready(match (record, &base) {
            (Record::Literal(bytes), _) => Ok(stream::iter([Ok(bytes.into())]).boxed()),
            (Record::Copy(range), Some((base, downloads))) if range.end <= base.size() => {
                Ok(downloads.stream(vec![(base.clone(), range)], Recipient::Upload).err_into().boxed())
            }
            (Record::Delta(_), _) => Err(anyhow!("an upload cannot have a delta")),
            (Record::Copy(_), _) => Err(anyhow!("the patch copies bytes that its base does not have")),
        })
    });
    Ok(expanded.try_flatten().boxed())
}

/// What a patch of ranges may have besides literals.
#[derive(Clone, Copy)]
pub enum Stored {
    Nothing,
    WholeChunks,
    /// A delta tells of its bases, so it is only for a caller who may read every bucket.
    Deltas,
}

/// These ranges of an object, one after another, as a patch.
pub async fn ranges(
    bucket: &Readable,
    id: ObjectId,
    ranges: Vec<Range<u64>>,
    stored: Stored,
) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
    let reader = bucket.reader(id).await?;
    if ranges.iter().any(|range| range.end > reader.size()) {
        let cause = format!("a range ends past the object's {} bytes", reader.size());
        return Err(quern_store::Error::Invalid(cause).into());
    }
    let ranges = ranges.into_iter().map(|range| (reader.clone(), range)).collect();
    let recipient = match stored {
        Stored::Nothing => Recipient::PatchClient,
        Stored::WholeChunks => Recipient::ChunkClient,
        Stored::Deltas => Recipient::DeltaClient,
    };
    let bytes = bucket.local().pipeline.downloads.stream(ranges, recipient);
    let mut literals = Counted { bytes, counts: bucket.counts() };
    // Once the answer has begun, damage can only cut it short.
    let first = literals.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(literals))
}

fn records<E: Display>(
    patch: impl Stream<Item = std::result::Result<Bytes, E>> + Unpin,
    size: Option<u64>,
) -> impl Stream<Item = anyhow::Result<Record>> {
    stream::try_unfold((patch, Parser::default(), 0u64), move |(mut patch, mut parser, told)| async move {
        let record = loop {
            if let Some(record) = parser.next_record()? {
                break record;
            }
            let Some(piece) = patch.next().await else {
                parser.finish()?;
                ensure!(size.is_none_or(|size| told == size), "the patch comes to less than its size");
                return Ok(None);
            };
            parser.push(&piece.map_err(|cause| anyhow!("{cause}"))?);
        };
        let told = told.saturating_add(match &record {
            Record::Copy(range) => range.end - range.start,
            Record::Literal(bytes) => bytes.len() as u64,
            Record::Delta(delta) => delta.size as u64,
        });
        ensure!(size.is_none_or(|size| told <= size), "the patch comes to more than its size");
        Ok(Some((record, (patch, parser, told))))
    })
}
