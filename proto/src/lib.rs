//! What every part of Quern agrees on. Nothing here does I/O.
//!
//! For other programs: the ids, the names, [`cut`], [`limits`], and the JSON types in [`wire`].
//!
//! Whatever these pages leave out is internal to the daemon, and may change in any release. It is here
//! because the engine and the store share it and do not depend on each other. MD5 is here because this
//! crate is optimised in test builds too.

mod codec;
pub mod cut;
mod frame;
mod hint;
mod id;
#[doc(hidden)]
pub mod lens;
pub mod limits;
#[doc(hidden)]
pub mod md5;
mod name;
mod packed;
#[doc(hidden)]
pub mod patch;
#[doc(hidden)]
pub mod recode;
mod sketch;
#[doc(hidden)]
pub mod vital;
pub mod wire;

#[doc(hidden)]
pub use codec::Codec;
#[doc(hidden)]
pub use hint::Hint;
pub use id::{ChunkId, IdError, ObjectId};
pub use name::{BucketName, Name, NameError};
#[doc(hidden)]
pub use packed::{DecodeError, PackedBase, PackedChunk};
#[doc(hidden)]
pub use sketch::{Feature, Sketch};
