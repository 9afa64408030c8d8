//! This node's copies of an origin's objects.

use std::sync::Arc;

use quern_proto::{BucketName, ObjectId};
use quern_store::{Hold, HoldKey, HoldKind, NewHold, Precondition, Reader};

use super::policy::CachePolicy;
use crate::{
    error::Result,
    keeper::Found,
    local::{LASTING_KINDS, Local},
    origin::{
        backend::{known, origin_tag, sha256_of},
        key::{OriginKey, shared_kind},
    },
};

/// The topic of the notes of multipart uploads.
pub const OPEN_UPLOADS: &str = "multipart";
const HOLDS_PER_PAGE: usize = 256;

pub struct LocalCopy {
    /// `None` if it was found by id.
    pub hold: Option<Hold>,
    pub reader: Reader,
    /// The hold is that of another key with the same bytes.
    pub is_borrowed: bool,
}

impl LocalCopy {
    pub fn policy(&self) -> CachePolicy {
        self.hold.as_ref().map_or(CachePolicy::ANYTHING, |hold| CachePolicy::of(&hold.metadata))
    }

    pub fn found(&self) -> Found {
        Found { id: self.reader.id(), size: self.reader.size(), hold: self.hold.clone() }
    }
}

#[derive(Clone)]
pub struct Copies(pub Arc<Local>);

impl Copies {
    /// A damaged copy counts as none, so the next read fetches the object again and heals it.
    pub async fn find(&self, key: &OriginKey) -> Result<Option<LocalCopy>> {
        let (id, key) = (key.id(), key.hold_key());
        let find = move |local: &Local| {
            let (store, bucket) = (local.store(), &local.name);
            let found = match id {
                Some(id) => store.read_object(bucket, id).map(|it| it.map(|reader| (None, reader))),
                None => store.read_hold(bucket, &key).map(|it| it.map(|(hold, reader)| (Some(hold), reader))),
            };
            let found = if let Err(quern_store::Error::Damaged(_)) = found { None } else { found? };
            let sound = found.filter(|(_, reader)| !reader.is_known_damaged());
            Ok(sound.map(|(hold, reader)| LocalCopy { hold, reader, is_borrowed: false }))
        };
        self.0.blocking(find).await
    }

    /// S3 lists no ids and only its own tags, but a copy of the same version knows better.
    pub async fn fill_in(&self, mut holds: Vec<(HoldKey, Hold)>) -> Result<Vec<(HoldKey, Hold)>> {
        let fill_in = move |local: &Local| {
            for (key, listed) in holds.iter_mut().filter(|(_, hold)| known(hold.object).is_none()) {
                let is_same =
                    |copy: &Hold| origin_tag(listed).is_some_and(|tag| origin_tag(copy) == Some(tag));
                if let Some(copy) = local.store().find_hold(&local.name, key)?.filter(is_same) {
                    (listed.object, listed.metadata) = (copy.object, copy.metadata);
                }
            }
            Ok(holds)
        };
        self.0.blocking(fill_in).await
    }

    /// Holds an object that is already here as its origin does.
    pub async fn hold(&self, key: &OriginKey, hold: Hold) -> Result<Hold> {
        let (id, new) = (hold.object, new_hold(&self.0.name, key, hold));
        self.0.blocking(move |local| Ok(local.store().hold(id, new)?)).await
    }

    /// Drops this one hold, and returns it if it was there.
    pub async fn release(&self, key: HoldKey) -> Result<Option<Hold>> {
        self.0.blocking(move |local| Ok(local.store().release(&local.name, &key, Precondition::Any)?)).await
    }

    /// There may be holds by the object's hashes as well, which would keep the bytes readable.
    pub async fn forget(&self, key: &OriginKey) -> Result<()> {
        let key = key.hold_key();
        let forget = move |local: &Local| {
            if let Some(hold) = local.store().release(&local.name, &key, Precondition::Any)? {
                local.store().release(&local.name, &HoldKey::id(hold.object), Precondition::Any)?;
                if let Some(digest) = sha256_of(&hold.metadata) {
                    local.store().release(
                        &local.name,
                        &OriginKey::of_sha256(digest).hold_key(),
                        Precondition::Any,
                    )?;
                }
            }
            Ok(())
        };
        self.0.blocking(forget).await
    }

    /// Forgets the object under every key.
    pub async fn forget_object(&self, id: ObjectId) -> Result<()> {
        let forget = move |local: &Local| loop {
            let mut keys = local.store().holds_on(&local.name, id, HOLDS_PER_PAGE)?;
            keys.retain(|key| shared_kind(key.kind).is_some());
            if keys.is_empty() {
                return Ok(());
            }
            for key in keys {
                local.store().release(&local.name, &key, Precondition::Any)?;
            }
        };
        self.0.blocking(forget).await
    }

    /// Pins and open multipart uploads go too. The origin's locks stay, and so do their owners and the lifecycle rules.
    pub async fn forget_all(&self) -> Result<()> {
        let forget = |local: &Local| {
            let (store, bucket) = (local.store(), &local.name);
            if store.bucket(bucket).is_none() {
                return Ok(());
            }
            for pin in store.pinned(bucket)? {
                store.set_pinned(bucket, &pin, false)?;
            }
            for (key, note) in store.list_notes(bucket, OPEN_UPLOADS, &[], &[], usize::MAX)? {
                match store.swap_note(bucket, OPEN_UPLOADS, &key, Some(&note), None) {
                    Ok(()) | Err(quern_store::Error::Precondition) => {}
                    Err(cause) => return Err(cause.into()),
                }
            }
            LASTING_KINDS.into_iter().chain([HoldKind::Part]).try_for_each(|kind| {
                local.walk(kind, "", |page| Ok(store.release_unchanged(bucket, page).map(drop)?))
            })
        };
        self.0.blocking(forget).await
    }
}

/// The local hold that mirrors an origin's.
pub fn new_hold(bucket: &BucketName, key: &OriginKey, hold: Hold) -> NewHold {
    let mut new = NewHold::new(bucket.clone(), key.hold_key());
    (new.metadata, new.modified) = (hold.metadata, Some(hold.modified));
    new
}
