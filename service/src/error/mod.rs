//! What can go wrong in the service. Each protocol has its own way to say these.

pub mod origin;

use std::time::Duration;

use bytesize::ByteSize;
use quern_proto::{BucketName, ObjectId};
use quern_store::HoldKey;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no bucket {0}: a bucket appears with its first upload")]
    NoBucket(BucketName),
    #[error("this bucket does not hold the object {0}")]
    NoObject(ObjectId),
    #[error("this bucket has no {0}")]
    NoKey(HoldKey),
    #[error("the bucket's origin has no repository {0}, or none that this node may read")]
    NoRepository(String),
    #[error("this node cannot mirror Git, since {0}: install git 2.31 or later")]
    NoGit(String),
    #[error("git could not answer this request, and this daemon's log says why")]
    GitFailed(String),
    #[error("this bucket holds {0} only under names or keys: delete those")]
    HeldOtherwise(ObjectId),
    #[error(
        "this bucket already has the {0}, and the token may only append: choose another, or use a token with write"
    )]
    AppendOnly(HoldKey),
    #[error("the body's id is {actual}, not {expected}, so nothing was stored: check the bytes with b3sum")]
    WrongId { expected: ObjectId, actual: ObjectId },
    #[error("the body's {algorithm} is {actual}, not {expected}, so nothing was stored: send it again")]
    WrongDigest { algorithm: &'static str, expected: String, actual: String },
    #[error("an object here is at most {} bytes ({}): split it", .0.as_u64(), .0)]
    TooLarge(ByteSize),
    #[error("the body ended early or was malformed, so nothing was stored: send it again ({0})")]
    BodyBroken(String),
    #[error("no bytes arrived for {0:?}, so nothing was stored: send the body again")]
    BodyStalled(Duration),
    #[error(transparent)]
    Image(#[from] crate::image::Invalid),
    #[error(transparent)]
    Origin(origin::Error),
    #[error(transparent)]
    Store(#[from] quern_store::Error),
    #[error(transparent)]
    Engine(#[from] quern_gpu::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl From<origin::Error> for Error {
    fn from(error: origin::Error) -> Self {
        match error {
            origin::Error::Store(cause) => Self::Store(cause),
            error => Self::Origin(error),
        }
    }
}

/// For an error that several requests share.
impl From<Error> for origin::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Origin(cause) => cause,
            Error::Store(cause) => cause.into(),
            error => std::io::Error::other(error).into(),
        }
    }
}
