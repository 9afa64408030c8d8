//! What the refs reach. Each commit is given what it brings that none of its parents has at the same path, so all that
//! a commit reaches is what it and its ancestors bring.

mod commits;

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use rayon::prelude::*;

use self::commits::Links;
pub use self::commits::Node;
use crate::{
    crew::Crew,
    format::{commit::Tag, tree::Entries},
    objects::{Cache, NONE, Objects},
    repository::{Repository, Root},
    types::{
        error::{Error, Result},
        finding::Findings,
        id::{Id, Kind},
    },
};

/// Neighbours in history share most trees, so each thread takes runs of commits.
const RUNS_PER_THREAD: usize = 4;
/// A merge or a move brings an object again. Beyond so many times, that counts against the memory for objects.
const TIMES_BROUGHT: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Path {
    /// Git's hash, which sorts paths by their endings.
    pub name: u32,
    pub whole: u32,
}

impl Path {
    fn join(mut self, name: &[u8]) -> Self {
        for byte in (self.whole != 0).then_some(&b'/').into_iter().chain(name).map(|&byte| u32::from(byte)) {
            if !matches!(byte, 9 | 10 | 13 | 32) {
                self.name = (self.name >> 2).wrapping_add(byte << 24);
            }
            self.whole = (self.whole ^ byte).wrapping_mul(0x0100_0193) | 1 << 31;
        }
        self
    }
}

#[derive(Clone, Copy)]
pub struct Brought {
    pub entry: u32,
    pub path: Path,
    /// What the first parent has there, or [`NONE`].
    pub replaces: u32,
}

pub struct History {
    /// Each comes before its parents, and otherwise the newer come first.
    pub commits: Vec<Node>,
    pub brought: Vec<Vec<Brought>>,
    /// What only tags and indexes reach, and the tags themselves.
    pub others: Vec<Brought>,
    /// The places in `commits` of those that refs lead to.
    pub tips: Vec<u32>,
}

impl History {
    /// Whatever is reached and missing is damage.
    pub fn walk(
        repository: &Repository,
        objects: &Objects,
        roots: &[Root],
        crew: &Crew,
        findings: &Findings,
    ) -> Result<Self> {
        let links = Links { objects, findings };
        let cache_bytes = crew.memory_bytes / 4 / rayon::current_num_threads() as u64;
        let mut walker = Walker { links, cache: Cache::new(objects, cache_bytes), seen: HashSet::new() };
        let (mut others, mut starts) = (Vec::new(), Vec::new());
        for root in roots {
            let mut next = links.find(root.id, None, || root.name.clone());
            while let Some(tag) = next.filter(|&index| objects[index].kind == Kind::Tag) {
                next = None;
                if walker.seen.insert(tag) {
                    others.push(Brought { entry: tag, path: Path::default(), replaces: NONE });
                    next = Tag::parse(objects.hash, &walker.cache.get(tag)?)
                        .and_then(|it| links.follow(tag, it.object, it.kind));
                }
            }
            match next {
                Some(commit) if objects[commit].kind == Kind::Commit => starts.push((commit, root.is_ref)),
                Some(other) => walker.bring(other, Vec::new(), &mut others)?,
                None => {}
            }
        }
        let (commits, places) = commits::reached(repository, links, starts.iter().map(|start| start.0))?;
        let tips = starts
            .iter()
            .filter(|(_, is_ref)| *is_ref)
            .map(|(commit, _)| places[*commit as usize])
            .filter(|&it| it != NONE)
            .collect();
        let run = commits.len().div_ceil(RUNS_PER_THREAD * rayon::current_num_threads()).max(1);
        let most_brought =
            TIMES_BROUGHT * objects.entries.len() + crew.memory_bytes as usize / 4 / size_of::<Brought>();
        let all_brought = AtomicUsize::new(0);
        let bring_run = |run: &[Node]| {
            let mut walker = Walker { links, cache: Cache::new(objects, cache_bytes), seen: HashSet::new() };
            let bring = |commit: &Node| {
                let (mut brought, earlier) =
                    (Vec::new(), commit.parents.iter().map(|&parent| commits[parent as usize].tree));
                crew.go_on()?;
                walker.seen = HashSet::new();
                walker.bring(commit.tree, earlier.filter(|&tree| tree != NONE).collect(), &mut brought)?;
                if all_brought.fetch_add(brought.capacity(), Relaxed) > most_brought {
                    return Err(Error::Refused(
                        "its commits move so many files that it needs more memory".into(),
                    ));
                }
                Ok(brought)
            };
            run.iter().map(bring).collect::<Result<Vec<_>>>()
        };
        let brought = commits
            .par_chunks(run)
            .map(bring_run)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        Ok(Self { commits, brought, others, tips })
    }
}

struct Walker<'a> {
    links: Links<'a>,
    cache: Cache<'a>,
    /// A few small trees can spell billions of paths.
    seen: HashSet<u32>,
}

impl Walker<'_> {
    /// Adds `top` and what is under it, but for what one of `earlier` has at the same path.
    fn bring(&mut self, top: u32, earlier: Vec<u32>, brought: &mut Vec<Brought>) -> Result<()> {
        let (Links { objects, .. }, hash) = (self.links, self.links.objects.hash);
        let mut due = vec![(top, Path::default(), earlier)];
        while let Some((entry, path, earlier)) = due.pop() {
            if entry == NONE || earlier.contains(&entry) || !self.seen.insert(entry) {
                continue;
            }
            brought.push(Brought { entry, path, replaces: earlier.first().copied().unwrap_or(NONE) });
            if objects[entry].kind != Kind::Tree {
                continue;
            }
            let content = self.cache.get(entry)?;
            let others = earlier.iter().map(|&tree| self.cache.get(tree)).collect::<Result<Vec<_>>>()?;
            let mut changed = Vec::new();
            let first = Entries::new(hash, others.first().map_or(&[], |it| it));
            Entries::new(hash, &content).changes(first, |own, was| changed.push((own, Vec::from_iter(was))));
            for other in others.iter().skip(1) {
                let mut also = HashMap::new();
                Entries::new(hash, &content)
                    .changes(Entries::new(hash, other), |own, was| _ = also.insert(own.id.as_ptr(), was));
                changed.retain_mut(|(own, were)| {
                    also.get(&own.id.as_ptr()).map(|was| were.extend(*was)).is_some()
                });
            }
            for (own, were) in changed {
                let Some((kind, id)) = own.kind().zip(Id::read(hash, own.id)) else { continue };
                let were = were
                    .iter()
                    .filter(|was| was.kind() == Some(kind))
                    .filter_map(|was| objects.find(Id::read(hash, was.id)?));
                let were = were.filter(|&was| objects[was].kind == kind).collect();
                due.extend(
                    self.links.follow(entry, id, kind).map(|child| (child, path.join(own.name), were)),
                );
            }
        }
        Ok(())
    }
}
