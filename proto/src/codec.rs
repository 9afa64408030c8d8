//! The forms that a chunk's body takes.

use serde::{Deserialize, Serialize};

/// How a body is encoded. The order of the variants is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Codec {
    /// The chunk as it is.
    Raw,
    /// One standard LZ4 block.
    Lz4,
    /// One standard zstd frame.
    Zstd,
    /// One standard zstd frame whose prefix is up to three other chunks, its bases, end to end.
    Delta,
    /// Through the deflate lens, against up to three bases.
    Tokens,
    /// Through the float lens, alone or against up to three bases.
    Floats,
}

impl Codec {
    /// Those that need no base and that other programs know, in the order of their numbers.
    pub const STANDARD: [Self; 3] = [Self::Raw, Self::Lz4, Self::Zstd];
    pub const LENSES: [Self; 2] = [Self::Tokens, Self::Floats];
    pub const ALL: [Self; 6] = [Self::Raw, Self::Lz4, Self::Zstd, Self::Delta, Self::Tokens, Self::Floats];
}
