//! The insides of the Quern daemon: all that it does, beneath the protocols that clients speak. Nothing here
//! knows a route or a flag.
//!
//! It is not offered to other programs, and any release may change it. They use `quern-client`.
//!
//! A module uses only those to its left:
//!
//! ```text
//! image < config | error | metrics | stall < access < pipeline < keeper < local < origin < edge < buckets
//!     < lifecycle | notes | patch < multipart < registry | git < jobs < health
//! ```

mod access;
mod buckets;
pub mod config;
mod edge;
mod error;
pub mod git;
mod health;
pub mod image;
mod jobs;
mod keeper;
pub mod lifecycle;
mod local;
mod metrics;
pub mod multipart;
pub mod notes;
mod origin;
pub mod patch;
mod pipeline;
pub mod registry;
mod stall;

pub use self::{
    access::{
        browser::{BrowserRefusal, check_origin},
        policy::{Caller, Denied, Policy},
    },
    buckets::{
        open::{Offer, OpenBucket, Readable, Source, Writable},
        put::{PendingPut, Put},
        table::Buckets,
        traffic::{Counted, Counts},
    },
    error::{Error, Result, origin::Error as OriginError},
    health::{Health, NodeProblem, ProblemKind, Setup},
    jobs::{Job, Jobs, KINDS},
    keeper::{Content, Found, ListQuery, Listed, Locator, Written},
    metrics::register,
    origin::{
        backend::{
            ETAG, KEPT_HEADERS, LAYOUT, LockAnswer, LockRequest, ORIGIN_TAG, Protocol, SHA256, UNKNOWN_SIZE,
            age_of, known, part_sizes, sha256_of,
        },
        configure::Origins,
        hub::{HubItem, HubPart, Snapshot, is_commit},
        key::{OriginKey, shared_kind, stored_kind},
        link::LFS_MEDIA_TYPE,
    },
    pipeline::{
        Pipeline,
        digests::{Algorithm, Digests},
        engine_metrics::SIZES,
        limits::BodyLimits,
    },
    stall::{StallTimer, Stalled},
};
