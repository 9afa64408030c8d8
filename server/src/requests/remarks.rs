//! What a protocol learns of a request while it answers it.

use std::{
    borrow::Cow,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64},
    },
};

use axum::extract::MatchedPath;
use quern_proto::BucketName;
use quern_service::Caller;

/// Every request carries this as an extension.
#[derive(Clone, Default)]
pub struct Remarks(pub(super) Arc<Noted>);

#[derive(Default)]
pub(super) struct Noted {
    pub id: OnceLock<String>,
    pub route: OnceLock<Route>,
    pub token: OnceLock<String>,
    pub bucket: OnceLock<BucketName>,
    pub act: OnceLock<&'static str>,
    pub received_bytes: AtomicU64,
    pub has_whole_body: AtomicBool,
}

impl Remarks {
    /// The one that the logs have, if they have any.
    pub fn id(&self) -> &str {
        self.0.id.get_or_init(super::id::new_id)
    }

    pub fn note_route(&self, route: Route) {
        self.0.route.get_or_init(|| route);
    }

    /// For a route whose pattern does not show it.
    pub fn note_bucket(&self, bucket: &BucketName) {
        self.0.bucket.get_or_init(|| bucket.clone());
    }

    /// Only once the credentials are proved: a name that is merely claimed may be a misplaced secret.
    pub fn note_caller(&self, caller: &Caller) {
        if let Some(name) = caller.name() {
            self.0.token.get_or_init(|| name.to_owned());
        }
    }

    /// For what destroys more than one object of the caller's choice. The ordinary log gets these words.
    pub fn note_act(&self, act: &'static str) {
        self.0.act.get_or_init(|| act);
    }
}

/// What a request is counted under. Clients cannot invent one.
pub enum Route {
    /// A pattern of paths, which may have a `{bucket}`.
    Pattern(MatchedPath),
    /// An operation whose path begins with its bucket.
    Operation(&'static str),
}

impl Route {
    pub(super) fn label(&self) -> &str {
        match self {
            Self::Pattern(pattern) => pattern.as_str(),
            Self::Operation(name) => name,
        }
    }

    pub(super) fn bucket_in(&self, path: &str) -> Option<BucketName> {
        let index = match self {
            Self::Pattern(pattern) => pattern.as_str().split('/').position(|part| part == "{bucket}")?,
            Self::Operation(_) => 1,
        };
        percent_encoding::percent_decode_str(path.split('/').nth(index)?).decode_utf8().ok()?.parse().ok()
    }
}

/// An answer that is an error carries its protocol's code for it as an extension.
#[derive(Clone)]
pub struct ErrorCode(pub Cow<'static, str>);
