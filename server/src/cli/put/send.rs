//! How one object travels: whole or as its changes, in one request or in parts.

use std::{cell::Cell, collections::HashMap, io::Read, sync::Arc};

use futures_util::{TryStreamExt, stream};
use indicatif::ProgressBar;
use quern_client::{Base, Bucket, Error, Key, Resumable};
use quern_proto::{Name, wire::Stored};

use super::{
    earlier,
    parts::{self, Divider, Part},
    retry::Retries,
    source::{Section, Source, reading},
};

/// A smaller object is sent sooner than its last version is looked up.
const COMPARED_FROM_BYTES: u64 = 1 << 20;
const PARTS_AT_ONCE: usize = 3;

pub struct Sender<'a> {
    pub bucket: &'a Bucket,
    pub retries: &'a Retries,
    pub bar: &'a ProgressBar,
    /// The user's choice, which is not given up if it fails.
    pub base: Option<Base>,
    pub is_whole: bool,
}

impl Sender<'_> {
    /// For what cannot be read again.
    pub async fn send_once(
        &self,
        name: Option<&Name>,
        stream: impl Read + Send + 'static,
    ) -> Result<Stored, Error> {
        match &self.base {
            Some(base) => self.bucket.put_against(name, base, self.bar.wrap_read(stream), None).await,
            None => self.bucket.put(name, self.bar.wrap_read(stream), None).await,
        }
    }

    /// `path` tells a later command's upload of the same thing from others that have no name.
    pub async fn send(&self, name: Option<&Name>, path: &str, source: Source) -> Result<Stored, Error> {
        let (size_bytes, source) = (source.size_bytes(), Arc::new(source));
        let base = self.base_for(name, &source).await?;
        if size_bytes >= parts::FROM_BYTES && !self.is_whole {
            let key = blake3::hash(format!("{size_bytes} {}", name.map_or(path, Name::as_str)).as_bytes());
            let upload = self.bucket.resumable(&key.to_hex(), name);
            match self.send_in_parts(&upload, &source, base.as_ref()).await {
                Err(error) if !error.is_transient() => {
                    let _expires_anyway = upload.abandon().await;
                    if !may_be_due_to_the_parts(&error) {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
        let whole = Section::new(&source, 0..size_bytes).shown_on(self.bar);
        let send = async |base: Option<&Base>| match base {
            Some(base) => self.bucket.put_against(name, base, whole.clone(), Some(size_bytes)).await,
            None => self.bucket.put(name, whole.clone(), Some(size_bytes)).await,
        };
        self.with_or_without(base.as_ref(), send).await
    }

    async fn base_for(&self, name: Option<&Name>, source: &Arc<Source>) -> Result<Option<Base>, Error> {
        let may_have_versions = name.is_some() || matches!(**source, Source::Tree(_));
        match &self.base {
            Some(chosen) => Ok(Some(chosen.clone())),
            None if may_have_versions && !self.is_whole && source.size_bytes() >= COMPARED_FROM_BYTES => {
                self.retries.persist(async || self.last_version(name, source).await).await
            }
            None => Ok(None),
        }
    }

    async fn last_version(&self, name: Option<&Name>, source: &Arc<Source>) -> Result<Option<Base>, Error> {
        let mut found = None;
        if let Some(name) = name {
            found =
                unless_refused(self.bucket.stat_if_cached(&Key::Name(name.clone())).await)?.map(|it| it.id);
        }
        if found.is_none() && matches!(**source, Source::Tree(_)) {
            let name = name.map_or("", Name::as_str);
            found = unless_refused(earlier::find(self.bucket, name, source).await)?.flatten();
        }
        let Some(id) = found else { return Ok(None) };
        unless_refused(self.bucket.base(id).await)
    }

    async fn with_or_without(
        &self,
        base: Option<&Base>,
        send: impl AsyncFn(Option<&Base>) -> Result<Stored, Error>,
    ) -> Result<Stored, Error> {
        match self.retries.persist(async || send(base).await).await {
            Err(error) if base.is_some() && self.base.is_none() && error.may_be_due_to_the_base() => {
                self.retries.persist(async || send(None).await).await
            }
            outcome => outcome,
        }
    }

    async fn send_in_parts(
        &self,
        upload: &Resumable,
        source: &Arc<Source>,
        base: Option<&Base>,
    ) -> Result<Stored, Error> {
        let arrived = self.retries.persist(async || upload.open(source.size_bytes()).await).await?;
        let arrived: HashMap<_, _> = arrived.into_iter().map(|part| (part.number, part.id)).collect();
        let (total, new_bytes) = (&Cell::new(Divider::new(source).total()), Cell::new(0));
        let parts = stream::try_unfold(Divider::new(source), |mut divider| async move {
            total.set(divider.total());
            reading(move || Ok(divider.next_part()?.map(|part| (part, divider)))).await
        });
        let send_part = async |Part { number, range, id }| {
            let section = Section::new(source, range).shown_on(self.bar);
            if arrived.get(&number) == Some(&id) {
                self.bar.inc(section.size_bytes());
                return Ok(());
            }
            let send = async |base: Option<&Base>| {
                upload.put(number, base, section.clone(), section.size_bytes()).await
            };
            let stored = self.with_or_without(base, send).await?;
            new_bytes.update(|sum| sum + stored.new_bytes.unwrap_or(0));
            Ok(())
        };
        parts.try_for_each_concurrent(PARTS_AT_ONCE, send_part).await?;

        let (count, id) = total.get();
        let mut stored = self.retries.persist(async || upload.finish(count, id, base).await).await?;
        stored.new_bytes = stored.new_bytes.map(|at_seams| stored.size.min(at_seams + new_bytes.get()));
        Ok(stored)
    }
}

/// A base only saves time, so the upload goes on without one that it may not read or cannot have.
fn unless_refused<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused(_) | Error::Nonsense(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The daemon is too old for parts, or some have changed, gone or been damaged, or they do not fit beside
/// the object that they will replace.
fn may_be_due_to_the_parts(error: &Error) -> bool {
    matches!(error, Error::Refused(problem) if matches!(problem.status, 400 | 404 | 500 | 507))
}
