//! Tags, referrers and repositories, in pages. A mirror has its origin's whole list, and any other bucket has names.

use quern_store::HoldKind;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    digest_of,
    shelf::{REPOSITORIES, Shelf},
};
use crate::{
    buckets::open::Readable,
    error::{Error, Result, origin},
    image::{Digest, Item, MAX_MANIFEST_BYTES, Manifest, Repository},
    keeper::{ListQuery, Listed},
    notes,
    origin::{backend::Protocol, http::MAX_DOCUMENT_BYTES},
};

/// Their annotations may be long, and a page must stay within what clients read.
const REFERRERS_PER_PAGE: usize = 100;

async fn origins_list<T: DeserializeOwned>(
    bucket: &Readable,
    repository: &Repository,
    item: Item,
) -> Result<Option<Vec<T>>> {
    if bucket.protocol() != Some(Protocol::Registry) {
        return Ok(None);
    }
    let (_, bytes) = bucket.document(repository.key(&item), MAX_DOCUMENT_BYTES as u64).await?;
    serde_json::from_slice(&bytes).map_err(|cause| origin::Error::Wrong(cause.to_string()).into())
}

/// What follows `prefix` in the names that come after `prefix` and `last`.
async fn endings(bucket: &Readable, prefix: String, last: &str, limit: usize) -> Result<Listed<String>> {
    let query = ListQuery::new(HoldKind::Name, &prefix, format!("{prefix}{last}\0").into(), limit);
    let Listed { items, has_more, is_stale } = bucket.list_holds(query).await?;
    let endings = items.iter().filter_map(|(key, _)| key.key.get(prefix.len()..));
    Ok(Listed { items: endings.map(|it| String::from_utf8_lossy(it).into()).collect(), has_more, is_stale })
}

pub async fn tags(
    bucket: &Readable,
    repository: &Repository,
    last: &str,
    limit: usize,
) -> Result<Listed<String>> {
    if let Some(mut tags) = origins_list::<String>(bucket, repository, Item::Tags).await? {
        tags.retain(|tag| tag.as_str() > last);
        tags.sort_unstable();
        return Ok(Listed::of(tags, limit));
    }
    let tags = endings(bucket, repository.tags_prefix(), last, limit.max(1)).await?;
    if tags.items.is_empty()
        && last.is_empty()
        && !Shelf::run(bucket.local(), repository, |it| it.is_enrolled()).await?
    {
        return Err(Error::NoKey(repository.key(&Item::Tags)));
    }
    Ok(tags.cut_to(limit))
}

/// With the `last` of the next page, if there is one.
pub async fn referrers(
    bucket: &Readable,
    repository: &Repository,
    subject: Digest,
    last: &str,
) -> Result<(Vec<Value>, Option<String>)> {
    if let Some(all) = origins_list(bucket, repository, Item::Referrers(subject)).await? {
        return Ok((all, None));
    }
    let mut listed =
        match endings(bucket, repository.referrers_prefix(subject), last, REFERRERS_PER_PAGE).await {
            Err(Error::NoBucket(_)) => Listed::default(),
            listed => listed?,
        };
    let (mut entries, mut total_bytes) = (Vec::new(), 0);
    for (index, text) in listed.items.iter().enumerate() {
        let Ok(digest) = text.parse() else { continue };
        let item = Item::by_digest(digest);
        let (metadata, bytes) = match bucket.document(repository.key(&item), MAX_MANIFEST_BYTES as u64).await
        {
            Err(Error::NoKey(_) | Error::TooLarge(_)) => continue,
            read => read?,
        };
        let media_type = metadata.get("content-type").filter(|_| digest_of(&item, &metadata).is_some());
        let Some((media_type, manifest)) = media_type.zip(Manifest::parse(&bytes).ok()) else { continue };
        total_bytes += bytes.len();
        if total_bytes > MAX_MANIFEST_BYTES {
            return Ok((entries, Some(listed.items[index - 1].clone())));
        }
        entries.push(manifest.as_referrer(media_type, digest, bytes.len()));
    }
    Ok((entries, listed.items.pop().filter(|_| listed.has_more)))
}

/// Those that were pushed to it, from `from` itself.
pub async fn repositories(bucket: &Readable, from: &str, limit: usize) -> Result<Vec<String>> {
    let notes = notes::list(bucket, REPOSITORIES, Vec::new(), from.into(), limit).await?;
    Ok(notes.iter().map(|(name, _)| String::from_utf8_lossy(name).into()).collect())
}
