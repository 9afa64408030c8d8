//! One repository's mirror, and how it keeps up with its origin.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    flights::Flights,
    folder::{Folder, Survey},
    program::{Call, Git},
};
use crate::{
    edge::Edge,
    error::{Error, Result, origin},
    origin::git_terms::{Advertised, Refs, RepositoryPath},
};

/// A fetch looks this often whether the disk is full.
const ROOM_CHECK: Duration = Duration::from_secs(1);

pub struct Mirror {
    pub folder: Folder,
    pub git: Arc<Git>,
    /// Held by whoever changes its refs or removes it. It guards what the refs are, once they have been read.
    pub turn: tokio::sync::Mutex<Option<Refs>>,
    state: Mutex<State>,
    checks: Flights<(), std::result::Result<(), Arc<Error>>>,
}

#[derive(Default)]
struct State {
    /// `None` while there is no folder.
    survey: Option<Survey>,
    /// When the last check that succeeded began.
    confirmed: Option<Instant>,
    /// Names the refs as they are. Answers are cached under it.
    generation: u64,
}

impl Mirror {
    pub fn new(folder: Folder, survey: Option<Survey>, git: Arc<Git>) -> Arc<Self> {
        let state = Mutex::new(State { survey, confirmed: None, generation: new_generation() });
        Arc::new(Self { folder, git, turn: tokio::sync::Mutex::default(), state, checks: Flights::default() })
    }

    pub fn survey(&self) -> Option<Survey> {
        self.state.lock().survey
    }

    pub fn generation(&self) -> u64 {
        self.state.lock().generation
    }

    /// Changes its folder, and then looks at it anew.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mirror = Arc::clone(self);
        let changing = spawn_blocking(move || {
            let (changed, survey) = (change(&mirror.folder), mirror.folder.survey());
            mirror.state.lock().survey = survey;
            changed
        });
        Ok(changing.await?.map_err(quern_store::Error::from)?)
    }

    pub async fn remove(self: &Arc<Self>) -> Result<()> {
        let mut refs = self.turn.lock().await;
        (*refs, *self.state.lock()) = (None, State { generation: new_generation(), ..State::default() });
        self.on_disk(Folder::remove).await
    }

    /// Returns once it has all that the origin had `max_age` before this call, or the origin cannot be asked.
    pub async fn refresh(
        self: &Arc<Self>,
        edge: &Arc<Edge>,
        path: &RepositoryPath,
        max_age: Duration,
    ) -> Result<()> {
        let (metrics, is_there) = (&edge.origin.metrics, self.survey().is_some());
        if is_there && self.state.lock().confirmed.is_some_and(|when| when.elapsed() < max_age) {
            return Ok(());
        } else if is_there && edge.origin.is_unavailable() {
            metrics.stale.inc();
            return Ok(());
        }
        let (mirror, asker, path) = (Arc::clone(self), Arc::clone(edge), path.clone());
        let check = self.checks.join((), async move { mirror.check(&asker, &path).await.map_err(Arc::new) });
        match check.await.as_ref().map_err(Arc::as_ref) {
            Ok(()) => Ok(()),
            Err(Error::NoRepository(path)) => Err(Error::NoRepository(path.clone())),
            Err(Error::Origin(cause)) if !cause.is_about_one_object() && self.survey().is_some() => {
                metrics.stale.inc();
                Ok(())
            }
            Err(Error::Origin(cause)) => Err(cause.clone().into()),
            Err(Error::Store(cause)) => Err(cause.clone().into()),
            Err(other) => Err(origin::Error::Failed(other.to_string()).into()),
        }
    }

    async fn check(self: &Arc<Self>, edge: &Edge, path: &RepositoryPath) -> Result<()> {
        let mut refs = self.turn.lock().await;
        // Whoever comes from now on may know of a push that this check will not see.
        self.checks.close(&());
        let (began, origin) = (Instant::now(), &edge.origin);
        let advertised =
            origin.advertise(path).await?.ok_or_else(|| Error::NoRepository(path.to_string()))?;
        if refs.is_none() && self.survey().is_some() {
            *refs = self.read_refs().await.ok();
        }
        let has_all = |own: &Refs| {
            own.digest == advertised.refs.digest
                && advertised.refs.head.iter().all(|it| own.head.as_ref() == Some(it))
        };
        if refs.as_ref().is_some_and(has_all) {
            origin.metrics.revalidated.inc();
        } else {
            origin.metrics.misses.inc();
            origin.metrics.fetches.inc();
            let is_readable = refs.take().is_some();
            // Also if it is given up half way.
            let _changed = NextGeneration(self);
            let bytes_before = self.survey().map_or(0, |survey| survey.bytes);
            let fetched = tokio::select! {
                fetched = self.fetch(&advertised, path, is_readable) => fetched,
                () = until_full(edge) => Err(quern_store::Error::Full.into()),
            };
            if let Err(Error::GitFailed(cause)) = fetched {
                let is_down = origin.prober.confirms_outage().await;
                let error = if is_down { origin::Error::Down(cause) } else { origin::Error::Failed(cause) };
                origin.metrics.errors.inc();
                return Err(error.into());
            }
            fetched?;
            origin
                .metrics
                .received_bytes
                .inc_by(self.survey().map_or(0, |it| it.bytes).saturating_sub(bytes_before));
            *refs = Some(self.read_refs().await?);
        }
        self.state.lock().confirmed = Some(began);
        self.note_use();
        Ok(())
    }

    fn note_use(&self) {
        self.state
            .lock()
            .survey
            .iter_mut()
            .for_each(|survey| survey.last_used = std::time::SystemTime::now());
        let folder = self.folder.clone();
        spawn_blocking(move || folder.note_use());
    }

    async fn read_refs(&self) -> Result<Refs> {
        let arguments = &["upload-pack", "--stateless-rpc", "--advertise-refs", "."];
        let listed = self.git.run(&self.folder.0, Call { arguments, ..Call::default() }).await?;
        Refs::parse(&listed).ok_or_else(|| Error::GitFailed("it lists no refs".into()))
    }

    async fn fetch(
        self: &Arc<Self>,
        advertised: &Advertised,
        path: &RepositoryPath,
        is_readable: bool,
    ) -> Result<()> {
        let (url, settings) = (advertised.url.as_str(), &advertised.settings[..]);
        if !is_readable {
            let draft = self.on_disk(Folder::begin).await?;
            let arguments = &["clone", "--quiet", "--mirror", "--template=", "--", url, "."];
            let cloned =
                self.git.run(&draft, Call { arguments, settings, is_fetch: true, ..Call::default() }).await;
            let label = path.to_string();
            let is_whole = cloned.is_ok();
            self.on_disk(move |folder| if is_whole { folder.publish(&label) } else { folder.abandon() })
                .await?;
            return cloned.map(drop);
        }
        self.on_disk(Folder::tidy).await?;
        let arguments =
            &["fetch", "--quiet", "--prune", "--no-write-fetch-head", "--", url, "+refs/*:refs/*"];
        self.git.run(&self.folder.0, Call { arguments, settings, is_fetch: true, ..Call::default() }).await?;
        if let Some(head) = &advertised.refs.head {
            self.git
                .run(&self.folder.0, Call { arguments: &["symbolic-ref", "HEAD", head], ..Call::default() })
                .await?;
        }
        self.on_disk(|_| Ok(())).await
    }
}

struct NextGeneration<'a>(&'a Mirror);

impl Drop for NextGeneration<'_> {
    fn drop(&mut self) {
        self.0.state.lock().generation = new_generation();
    }
}

/// None that an earlier run of the daemon has used.
fn new_generation() -> u64 {
    getrandom::u64().unwrap_or_else(|_| jiff::Timestamp::now().as_nanosecond() as u64)
}

/// Eviction has had one interval to make room.
async fn until_full(edge: &Edge) {
    let mut was_full = false;
    loop {
        tokio::time::sleep(ROOM_CHECK).await;
        let is_full = edge.local.store().available_bytes() == 0;
        if is_full && was_full {
            return;
        }
        was_full = is_full;
    }
}
