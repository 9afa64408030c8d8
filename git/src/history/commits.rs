//! The graph of the commits that some starts reach.

use std::{collections::BinaryHeap, sync::OnceLock};

use crate::{
    format::commit::Commit,
    objects::{NONE, Objects, Visit},
    repository::Repository,
    types::{
        error::Result,
        finding::Findings,
        id::{Id, Kind},
    },
};

/// Follows links that must lead somewhere.
#[derive(Clone, Copy)]
pub struct Links<'a> {
    pub objects: &'a Objects,
    pub findings: &'a Findings,
}

impl Links<'_> {
    pub fn find(&self, id: Id, kind: Option<Kind>, needed_by: impl FnOnce() -> String) -> Option<u32> {
        let found =
            self.objects.find(id).filter(|&index| kind.is_none_or(|kind| self.objects[index].kind == kind));
        if found.is_none() {
            let subject = format!("{} {id}", kind.map_or("object", Kind::name));
            self.findings.damage(subject, format!("it is missing, and {} needs it", needed_by()));
        }
        found
    }

    pub fn follow(&self, from: u32, id: Id, kind: Kind) -> Option<u32> {
        self.find(id, Some(kind), || self.objects.label(from))
    }
}

pub struct Node {
    pub entry: u32,
    /// [`NONE`] if it is missing.
    pub tree: u32,
    /// Their places in the list.
    pub parents: Vec<u32>,
}

/// Each before its parents, and the place of each entry among them.
pub fn reached(
    repository: &Repository,
    links: Links,
    starts: impl Iterator<Item = u32>,
) -> Result<(Vec<Node>, Vec<u32>)> {
    let objects = links.objects;
    let mut places = vec![NONE; objects.entries.len()];
    let all =
        Vec::from_iter(objects.order.iter().copied().filter(|&index| objects[index].kind == Kind::Commit));
    all.iter().zip(0..).for_each(|(&index, place)| places[index as usize] = place);
    // What is not found at once is looked for again if it is reached, which reports it.
    let look = |id: Id, kind: Kind| {
        objects.find(id).filter(|&index| objects[index].kind == kind).ok_or_else(|| Box::new(id))
    };
    let parsed = Vec::from_iter(all.iter().map(|_| OnceLock::new()));
    objects.resolve(&all, |Visit { index, content, .. }| {
        if let Some(commit) = Commit::parse(objects.hash, content) {
            let parents = commit.parents.iter().filter(|_| !repository.shallow.contains(&objects[index].id));
            let parents = Vec::from_iter(parents.map(|&id| look(id, Kind::Commit)));
            parsed[places[index as usize] as usize]
                .get_or_init(|| (commit.time(), look(commit.tree, Kind::Tree), parents));
        }
        Ok(())
    })?;

    let (mut nodes, mut children) = (Vec::from_iter(all.iter().map(|_| None)), vec![0_u32; all.len()]);
    let mut due = Vec::from_iter(starts.map(|entry| places[entry as usize] as usize));
    while let Some(place) = due.pop() {
        let entry = all[place];
        if nodes[place].is_some() {
            continue;
        }
        let Some((time, tree, parents)) = parsed[place].get() else {
            links.findings.damage(objects.label(entry), "it cannot be read as a commit");
            nodes[place] = Some((0, Node { entry, tree: NONE, parents: Vec::new() }));
            continue;
        };
        let follow = |link: &std::result::Result<u32, Box<Id>>, kind| {
            link.as_ref().map_or_else(|id| links.follow(entry, **id, kind), |&it| Some(it))
        };
        let parents = Vec::from_iter(
            parents.iter().filter_map(|parent| Some(places[follow(parent, Kind::Commit)? as usize])),
        );
        parents.iter().for_each(|&parent| children[parent as usize] += 1);
        due.extend(parents.iter().map(|&parent| parent as usize));
        nodes[place] = Some((*time, Node { entry, tree: follow(tree, Kind::Tree).unwrap_or(NONE), parents }));
    }

    let time_of =
        |nodes: &[Option<(u64, Node)>], place: usize| nodes[place].as_ref().map(|(time, _)| (*time, place));
    let mut ready = BinaryHeap::from_iter(
        (0..all.len()).filter(|&place| children[place] == 0).filter_map(|place| time_of(&nodes, place)),
    );
    let mut ordered = Vec::new();
    places.fill(NONE);
    while let Some((_, node)) = ready.pop().and_then(|(_, place)| nodes[place].take()) {
        for &parent in &node.parents {
            children[parent as usize] -= 1;
            ready.extend(time_of(&nodes, parent as usize).filter(|_| children[parent as usize] == 0));
        }
        places[node.entry as usize] = ordered.len() as u32;
        ordered.push(node);
    }
    // Only wrong ids can make a circle.
    nodes
        .iter()
        .flatten()
        .for_each(|(_, node)| links.findings.damage(objects.label(node.entry), "it descends from itself"));
    for node in &mut ordered {
        node.parents = node
            .parents
            .iter()
            .map(|&parent| places[all[parent as usize] as usize])
            .filter(|&it| it != NONE)
            .collect();
    }
    Ok((ordered, places))
}
