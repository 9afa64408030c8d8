//! Pushing and deleting manifests. One is held by its digest first and last, so no crash leaves a tag without it.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use quern_store::{HoldKind, Precondition};

use super::{Registry, Target, digest_of, shelf::Shelf, vouching_for};
use crate::{
    error::{Error, Result},
    image::{Digest, Invalid, Item, Manifest, Part, Reference},
    keeper::Locator,
    pipeline::digests::Algorithm,
};

fn check_parts(shelf: &Shelf, parts: Vec<Part>) -> Result<()> {
    for Part { item, size, is_foreign } in parts {
        let held = shelf.local.open_sound(&shelf.repository.key(&item))?;
        let digest = item.digest().map(|digest| digest.to_string()).unwrap_or_default();
        match held.filter(|(hold, _)| digest_of(&item, &hold.metadata).is_some()) {
            None if !is_foreign => return Err(Invalid::MissingPart(digest).into()),
            Some((hold, _)) if hold.size != size => {
                return Err(Invalid::Manifest(format!("{digest} has {} bytes, not {size}", hold.size)).into());
            }
            _ => {}
        }
    }
    Ok(())
}

impl Registry {
    /// Gives its digest, and that of its subject.
    pub async fn put_manifest(
        &self,
        target: &Target,
        reference: Reference,
        sent_as: &str,
        bytes: Bytes,
    ) -> Result<(Digest, Option<Digest>)> {
        let (manifest, digest) = (Manifest::parse(&bytes)?, Digest::of(&bytes));
        let (media_type, parts, subject) =
            (manifest.media_type(sent_as)?, manifest.parts()?, manifest.subject()?);
        let put = target.put(&Item::by_digest(digest), Some(bytes.len() as u64));
        let mut pending =
            put.receive(&[Algorithm::Sha256], stream::iter([Ok::<_, Infallible>(bytes)])).await?;
        if let Reference::Digest(expected) = reference {
            pending.verify(Algorithm::Sha256, &expected.0)?;
        }
        pending.metadata = vouching_for(&digest.0);
        pending.metadata.insert("content-type".into(), media_type.into());

        let _adding = self.adding.read().await;
        target.on_shelf(|shelf| check_parts(&shelf, parts).and_then(|()| shelf.enrol())).await?;
        let hold = pending.commit().await?.hold;
        let as_referrer = subject.map(|subject| Item::Referrer { subject, manifest: digest });
        let as_tag = matches!(reference, Reference::Tag(_)).then_some(Item::Manifest(reference));
        for item in as_referrer.into_iter().chain(as_tag) {
            target.link(&item, target.bucket.for_own_reading(), hold.clone()).await?;
        }
        Ok((digest, subject))
    }
}

impl Target {
    /// A tag goes alone. A digest takes its tags with it.
    pub async fn delete_manifest(&self, reference: Reference) -> Result<()> {
        let key = self.repository.key(&Item::Manifest(reference.clone()));
        if let Reference::Digest(digest) = reference {
            let key = key.clone();
            let unlink = move |shelf: Shelf| {
                let (store, bucket) = (shelf.local.store(), &shelf.local.name);
                let id = store.find_hold(bucket, &key)?.ok_or_else(|| Error::NoKey(key.clone()))?.object;
                shelf.local.walk(HoldKind::Name, &shelf.repository.tags_prefix(), |mut tags| {
                    tags.retain(|(_, hold)| hold.object == id);
                    Ok(store.release_unchanged(bucket, tags).map(drop)?)
                })?;
                // A damaged one can still be deleted. Lists skip a referrer whose manifest has gone.
                if let Some(subject) =
                    shelf.manifest(&key).ok().flatten().and_then(|(_, it)| it.subject().ok()?)
                {
                    let referrer = shelf.repository.key(&Item::Referrer { subject, manifest: digest });
                    store.release(bucket, &referrer, Precondition::Any)?;
                }
                Ok(())
            };
            self.on_shelf(unlink).await?;
        }
        self.bucket.release(Locator::Key(key), Precondition::Any).await
    }
}
