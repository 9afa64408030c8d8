//! Checks the bytes of a whole object against all that its key and its origin say of them.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use quern_proto::ObjectId;
use tokio::sync::mpsc;

use super::locate::Miss;
use crate::{
    error::{Result, origin},
    origin::backend::{known, sha256_of},
    pipeline::{
        Pipeline,
        digests::{Algorithm, Digests},
        hash::{Hashed, hash},
    },
};

const QUEUED_PIECES: usize = 2;

pub type Pieces = BoxStream<'static, Result<Bytes>>;

/// What [`verify`] needs besides the id.
pub fn algorithm(miss: &Miss) -> Option<Algorithm> {
    if miss.state.key.needs_sha256() || sha256_of(&miss.remote.hold.metadata).is_some() {
        Some(Algorithm::Sha256)
    } else {
        md5(miss).map(|_| Algorithm::Md5)
    }
}

fn md5(miss: &Miss) -> Option<[u8; 16]> {
    miss.remote.md5.filter(|_| miss.state.key.digest().or(sha256_of(&miss.remote.hold.metadata)).is_none())
}

pub fn verify(miss: &Miss, id: ObjectId, digests: &Digests) -> origin::Result<()> {
    let key = &miss.state.key;
    let is_right = key.fits(id, digests.get(Algorithm::Sha256))
        && known(miss.remote.hold.object).is_none_or(|stated| stated == id)
        && sha256_of(&miss.remote.hold.metadata).is_none_or(|it| digests.get(Algorithm::Sha256) == Some(&it))
        && md5(miss).is_none_or(|md5| digests.get(Algorithm::Md5) == Some(&md5));
    if is_right {
        Ok(())
    } else {
        Err(origin::Error::Wrong(format!("the bytes of {key} do not match their hash")))
    }
}

/// `range` of an object, out of all its pieces. The last byte waits until `judge` has passed their hashes, so a
/// wrong object never ends well.
pub fn checked<F: Future<Output = Result<()>> + Send>(
    pipeline: &Arc<Pipeline>,
    algorithm: Option<Algorithm>,
    pieces: Pieces,
    range: Range<u64>,
    judge: impl FnOnce(Hashed) -> F + Send + 'static,
) -> Pieces {
    let (pipeline, (queue, mut queued)) = (Arc::clone(pipeline), mpsc::channel(QUEUED_PIECES));
    let hashing = tokio::spawn(async move {
        hash(&pipeline.digest_pools, algorithm.as_slice(), stream::poll_fn(|cx| queued.poll_recv(cx))).await
    });
    let Range { start, end } = range;
    let first = Some((pieces, queue, hashing, judge, 0, Bytes::new()));
    let parts = stream::try_unfold(first, move |state| async move {
        let Some((mut pieces, queue, hashing, judge, offset, mut last_byte)) = state else { return Ok(None) };
        let Some(piece) = pieces.try_next().await? else {
            drop((queue, pieces));
            judge(hashing.await??).await?;
            return Ok(Some((last_byte, None)));
        };
        // If the hashing has failed, it says why at the end.
        queue.send(Ok(piece.clone())).await.ok();
        let index = |position: u64| position.saturating_sub(offset).min(piece.len() as u64) as usize;
        let (mut part, next) = (piece.slice(index(start)..index(end)), offset + piece.len() as u64);
        if next >= end && !part.is_empty() {
            last_byte = part.split_off(part.len() - 1);
        }
        Ok(Some((part, Some((pieces, queue, hashing, judge, next, last_byte)))))
    });
    parts.try_filter(|part| std::future::ready(!part.is_empty())).boxed()
}
