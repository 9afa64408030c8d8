//! A desk: card memory in which a batch of Git objects is made, and then hashed or compared.
//!
//! Its start is scratch for pairs and what they make. The objects' records and recipes follow, and then the objects.

use bytemuck::{Pod, Zeroable};

use super::{
    device::{Kernel, Step},
    driver::WatchedStream,
};
use crate::{
    memory::host::HostMemory,
    types::{
        error::Error,
        git::{DeskSize, HashKind, Made, Pair, Purpose, Recipe, index_slots},
    },
};

const NONE: u32 = u32::MAX;
/// One thread hashes an object, so a larger one would keep its whole batch waiting.
const MAX_OBJECT_BYTES: usize = 4 << 20;
const MAX_SCRATCH_BYTES: usize = 32 << 20;
/// Places on a desk have 32 bits.
pub(crate) const MAX_DESK_BYTES: usize = 2 << 30;
/// Kernels read a little past what they are given.
const MARGIN_BYTES: usize = 1 << 10;
const MAX_DEFLATED_BYTES: u32 = 4 << 10;
/// For a stream that is stored, with its header and checksum.
const STREAM_SLACK_BYTES: usize = 16;

/// As `GitObject` in the kernels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    /// Its header ends here, and begins on a multiple of 64.
    start: u32,
    size: u32,
    kind: u32,
    base: u32,
    recipe: u32,
    recipe_bytes: u32,
    companion: u32,
    index_slots: u32,
}

/// As `GitId`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FoundId {
    id: [u8; 32],
    is_suspect: u32,
}

/// As `StreamTask`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StreamTask {
    pair: Pair,
    plain: u32,
    /// [`NONE`] leaves it plain.
    stream: u32,
    stream_bytes: u32,
}

pub struct Desk<'a> {
    pub(crate) stream: &'a WatchedStream,
    pub(crate) memory: u64,
    pub(crate) bytes: usize,
    pub(crate) staging: &'a mut HostMemory,
}

fn scratch_bytes(desk_bytes: usize) -> usize {
    (desk_bytes / 8).min(MAX_SCRATCH_BYTES) / 64 * 64
}

pub(crate) fn size_of_desks(count: usize, desk_bytes: usize) -> DeskSize {
    let scratch_bytes = scratch_bytes(desk_bytes);
    let bytes = (desk_bytes - scratch_bytes - MARGIN_BYTES) as u64;
    DeskSize { count, bytes, object_bytes: MAX_OBJECT_BYTES.min(scratch_bytes / 2) as u64 }
}

fn header_bytes(recipe: &Recipe) -> usize {
    recipe.kind.name().len() + recipe.size.max(1).ilog10() as usize + 3
}

impl<'desk> Desk<'desk> {
    /// Sends the parts to follow one another from `at`, and then takes the steps.
    fn send<'a>(
        &mut self,
        mut at: usize,
        parts: impl IntoIterator<Item = &'a [u8]>,
        steps: Vec<Step>,
    ) -> Result<(), Error> {
        let mut used = 0;
        for mut part in parts {
            while !part.is_empty() {
                if used == self.staging.len() {
                    self.stream
                        .run([Step::CopyIn { from: self.staging.lend(0..used), to: self.address(at) }])?;
                    at += std::mem::take(&mut used);
                }
                let piece;
                (piece, part) = part.split_at(part.len().min(self.staging.len() - used));
                self.staging[used..][..piece.len()].copy_from_slice(piece);
                used += piece.len();
            }
        }
        let last = Step::CopyIn { from: self.staging.lend(0..used), to: self.address(at) };
        self.stream.run(Vec::from_iter([last].into_iter().chain(steps)))
    }

    fn fetch<T: Pod>(&mut self, mut at: usize, records: &mut [T]) -> Result<(), Error> {
        for piece in bytemuck::cast_slice_mut::<_, u8>(records).chunks_mut(self.staging.len()) {
            self.stream
                .run([Step::CopyOut { from: self.address(at), to: self.staging.lend(0..piece.len()) }])?;
            piece.copy_from_slice(&self.staging[..piece.len()]);
            at += piece.len();
        }
        Ok(())
    }

    fn address(&self, at: usize) -> u64 {
        self.memory + at as u64
    }

    /// The recipes' costs keep to the desk's size. Deltas are applied a launch for each depth.
    pub fn build<'a>(&'a mut self, recipes: &[Recipe], purpose: Purpose) -> Result<Built<'a, 'desk>, Error> {
        let mut depths = Vec::with_capacity(recipes.len());
        recipes
            .iter()
            .for_each(|recipe| depths.push(recipe.base.map_or(0, |base| depths[base as usize] + 1_u32)));
        let mut by_depth = Vec::from_iter(0..recipes.len() as u32);
        by_depth.sort_by_key(|&number| depths[number as usize]);
        // The threads of a warp then end together, and the longest begin first.
        let mut needed =
            Vec::from_iter((0..recipes.len() as u32).filter(|&number| recipes[number as usize].is_needed));
        needed.sort_unstable_by_key(|&number| !recipes[number as usize].size);

        let records_at = scratch_bytes(self.bytes);
        let by_depth_at = records_at + recipes.len() * size_of::<Record>();
        let needed_at = by_depth_at + size_of_val(&by_depth[..]);
        let mut recipe_at = needed_at + size_of_val(&needed[..]);
        let ids_at =
            (recipe_at + recipes.iter().map(|recipe| recipe.bytes.len()).sum::<usize>()).next_multiple_of(4);
        let mut used = ids_at + recipes.len() * size_of::<FoundId>();
        let records = Vec::from_iter(recipes.iter().map(|recipe| {
            let (start, size) = (used.next_multiple_of(64) + header_bytes(recipe), recipe.size as usize);
            let companion = (start + size + 9).next_multiple_of(64);
            used = companion + purpose.companion_bytes(recipe.size.into()) as usize;
            recipe_at += recipe.bytes.len();
            Record {
                start: start as u32,
                size: recipe.size,
                kind: recipe.kind as u32,
                base: recipe.base.unwrap_or(NONE),
                recipe: (recipe_at - recipe.bytes.len()) as u32,
                recipe_bytes: recipe.bytes.len() as u32,
                companion: companion as u32,
                index_slots: index_slots(size) as u32,
            }
        }));
        if used + MARGIN_BYTES > self.bytes {
            return Err(Error::Unsupported("a batch of Git objects is larger than its desk".into()));
        }

        let (memory, records_address) = (self.memory, self.address(records_at));
        let (mut steps, mut level_at) = (Vec::new(), by_depth_at);
        for level in by_depth.chunk_by(|&one, &next| depths[one as usize] == depths[next as usize]) {
            steps.push(
                Kernel::MAKE_OBJECTS.launch(level.len(), &[memory, records_address, self.address(level_at)]),
            );
            level_at += size_of_val(level);
        }
        if purpose == Purpose::Deltas {
            steps.push(
                Kernel::INDEX_OBJECTS
                    .launch(needed.len(), &[memory, records_address, self.address(needed_at)]),
            );
        }
        let tables =
            [bytemuck::cast_slice(&records), bytemuck::cast_slice(&by_depth), bytemuck::cast_slice(&needed)];
        self.send(records_at, tables.into_iter().chain(recipes.iter().map(|recipe| recipe.bytes)), steps)?;
        Ok(Built {
            desk: self,
            records: records_address,
            count: recipes.len(),
            needed_at,
            needed: needed.len(),
            ids_at,
        })
    }
}

pub struct Built<'a, 'desk> {
    desk: &'a mut Desk<'desk>,
    records: u64,
    count: usize,
    needed_at: usize,
    needed: usize,
    ids_at: usize,
}

impl Built<'_, '_> {
    /// For each recipe, though only those of the needed ones mean anything. `None` may be a SHA-1 collision.
    pub fn ids(&mut self, hash: HashKind) -> Result<Vec<Option<[u8; 32]>>, Error> {
        let Self { desk, records, needed, .. } = self;
        let arguments =
            [desk.memory, *records, desk.address(self.needed_at), desk.address(self.ids_at), *needed as u64];
        desk.stream.run(match hash {
            HashKind::Sha1 => vec![
                Kernel::SHA1_OBJECTS.launch_over(*needed, &arguments),
                Kernel::FIND_COLLISIONS.launch(*needed, &arguments),
            ],
            HashKind::Sha256 => vec![Kernel::SHA256_OBJECTS.launch_over(*needed, &arguments)],
        })?;
        let mut found = vec![FoundId::zeroed(); self.count];
        desk.fetch(self.ids_at, &mut found)?;
        Ok(found.into_iter().map(|found| (found.is_suspect == 0).then_some(found.id)).collect())
    }

    /// Turns each pair's limit into its delta's size, if that is no more. `place` gives the recipe of each of its objects.
    pub fn measure(&mut self, pairs: &mut [Pair], place: &impl Fn(u32) -> u32) -> Result<(), Error> {
        let Self { desk, records, .. } = self;
        for pairs in pairs.chunks_mut(scratch_bytes(desk.bytes) / size_of::<Pair>()) {
            let mut placed = Vec::from_iter(pairs.iter().map(|it| Pair {
                target: place(it.target),
                base: place(it.base),
                bytes: it.bytes,
            }));
            let launch = Kernel::MEASURE_DELTAS
                .launch_over(32 * pairs.len(), &[desk.memory, *records, desk.memory, pairs.len() as u64]);
            desk.send(0, [bytemuck::cast_slice(&placed)], vec![launch])?;
            desk.fetch(0, &mut placed)?;
            for (pair, found) in pairs.iter_mut().zip(placed) {
                pair.bytes = if found.bytes <= pair.bytes { found.bytes } else { NONE };
            }
        }
        Ok(())
    }

    /// Each pair's delta, which has just the size that it says, or without a base its target.
    pub fn streams(&mut self, mut pairs: &[Pair], place: &impl Fn(u32) -> u32) -> Result<Vec<Made>, Error> {
        let Self { desk, records, .. } = self;
        let (room, mut made) = (scratch_bytes(desk.bytes) - MARGIN_BYTES, Vec::new());
        let is_deflated = |pair: &Pair| pair.bytes <= MAX_DEFLATED_BYTES;
        let output_bytes = |pair: &Pair| (pair.bytes as usize + STREAM_SLACK_BYTES).next_multiple_of(4);
        // What is deflated needs its plain bytes, and for each of them a link and a match.
        let work_bytes = |pair: &Pair| if is_deflated(pair) { 7 * output_bytes(pair) } else { 0 };
        while !pairs.is_empty() {
            let sums = pairs.iter().scan(0, |sum, pair| {
                *sum += size_of::<StreamTask>() + output_bytes(pair) + work_bytes(pair);
                Some(*sum)
            });
            let taken;
            (taken, pairs) = pairs.split_at(sums.take_while(|&sum| sum <= room).count());
            if taken.is_empty() {
                return Err(Error::Unsupported("a Git object is larger than its desk takes".into()));
            }
            let mut output_at = taken.len() * size_of::<StreamTask>();
            let outputs_end = output_at + taken.iter().map(output_bytes).sum::<usize>();
            let mut work_at = outputs_end;
            let tasks = Vec::from_iter(taken.iter().map(|pair| {
                let (plain, stream) = if is_deflated(pair) {
                    (work_at as u32, output_at as u32)
                } else {
                    (output_at as u32, NONE)
                };
                (output_at, work_at) = (output_at + output_bytes(pair), work_at + work_bytes(pair));
                let base = if pair.base == NONE { NONE } else { place(pair.base) };
                StreamTask {
                    pair: Pair { target: place(pair.target), base, bytes: pair.bytes },
                    plain,
                    stream,
                    stream_bytes: 0,
                }
            }));
            let arguments = [desk.memory, *records, desk.memory];
            let steps = [Kernel::WRITE_DELTAS, Kernel::DEFLATE_DELTAS]
                .map(|kernel| kernel.launch(tasks.len(), &arguments));
            desk.send(0, [bytemuck::cast_slice(&tasks)], steps.into())?;
            let mut fetched = vec![0_u32; outputs_end / 4];
            desk.fetch(0, &mut fetched)?;
            let fetched: &[u8] = bytemuck::cast_slice(&fetched);
            for (task, done) in
                tasks.iter().zip(bytemuck::cast_slice::<_, StreamTask>(&fetched[..size_of_val(&tasks[..])]))
            {
                let (start, length) = if task.stream == NONE {
                    (task.plain, task.pair.bytes)
                } else {
                    (task.stream, done.stream_bytes)
                };
                let bytes =
                    fetched[start as usize..].get(..length as usize).filter(|_| done.pair == task.pair);
                let bytes = bytes.ok_or(Error::Disagreement("a delta's size"))?.to_vec();
                made.push(if task.stream == NONE { Made::Plain(bytes) } else { Made::Deflated(bytes) });
            }
        }
        Ok(made)
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::PathBuf};

    use fastrand::Rng;

    use super::*;
    use crate::{
        card::driver::Driver,
        tests::{PATIENCE, opener},
        types::git::Kind,
    };

    fn with_desk(test: impl FnOnce(&mut Desk)) {
        let (driver, bytes) = (Driver::open(&opener(), 0, PATIENCE).unwrap(), 2 << 20);
        let (memory, stream) = (driver.allocate(bytes).unwrap(), driver.stream().unwrap());
        let mut staging = HostMemory::new(1 << 16, Some(&driver)).unwrap();
        test(&mut Desk { stream: &stream, memory: memory.address, bytes, staging: &mut staging });
    }

    /// One half of the collision that Leurent and Peyrin published in 2020, from the package of the CPU path's SHA-1.
    fn colliding_message() -> Option<Vec<u8>> {
        let home =
            env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")))?;
        let registries = fs::read_dir(home.join("registry/src")).ok()?.flatten();
        let mut packages = registries.flat_map(|registry| fs::read_dir(registry.path())).flatten().flatten();
        packages.find_map(|package| fs::read(package.path().join("tests/data/sha-mbles-1.bin")).ok())
    }

    /// Steps of up to `longest` bytes, and what they make.
    fn random_delta(rng: &mut Rng, base: &[u8], longest: usize) -> (Vec<u8>, Vec<u8>) {
        let (mut steps, mut made) = (Vec::new(), Vec::new());
        while made.len() < base.len().min(1000 * longest) {
            let length = rng.usize(1..=longest.min(base.len()));
            let start = rng.usize(..=base.len() - length);
            if length < 0x80 && rng.bool() {
                steps.extend([&[length as u8], &base[start..][..length]].concat());
            } else {
                let fields = (start | length << 32).to_le_bytes();
                let code = (0..7).fold(0x80, |code, byte| code | u8::from(fields[byte] != 0) << byte);
                steps.extend([code].into_iter().chain(fields).filter(|&byte| byte != 0));
            }
            made.extend(&base[start..][..length]);
        }
        (steps, made)
    }

    #[test]
    fn a_chain_of_deltas_is_made_exactly_whatever_the_length_of_their_steps() {
        let mut rng = Rng::with_seed(1);
        let whole = Vec::from_iter((0..70_000).map(|_| rng.u8(..)));
        let mut chain = vec![(whole.clone(), whole)];
        for longest in [70_000, 3000, 127, 20, 9, 1] {
            chain.push(random_delta(&mut rng, &chain[chain.len() - 1].1, longest));
        }
        let recipes = Vec::from_iter(chain.iter().zip(0_u32..).map(|((bytes, made), number)| Recipe {
            kind: Kind::Blob,
            size: made.len() as u32,
            base: number.checked_sub(1),
            bytes,
            is_needed: true,
        }));
        with_desk(|desk| {
            let mut records = vec![Record::zeroed(); chain.len()];
            desk.build(&recipes, Purpose::Ids).unwrap();
            desk.fetch(scratch_bytes(desk.bytes), &mut records).unwrap();
            for (number, (record, (_, made))) in records.iter().zip(&chain).enumerate() {
                let mut found = vec![0_u8; made.len() + 1];
                desk.fetch(record.start as usize, &mut found).unwrap();
                assert!(found == [made, &[0x80][..]].concat(), "{number}");
            }
        });
    }

    /// No known collision begins with an object's header, so the message is laid over one.
    #[test]
    fn a_sha1_collision_is_noticed() {
        let Some(mut message) = colliding_message() else {
            return eprintln!("SKIPPED: cargo's copy of sha1dc was not found");
        };
        with_desk(|desk| {
            for is_suspect in [true, false] {
                let recipe = Recipe {
                    kind: Kind::Blob,
                    size: message.len() as u32,
                    base: None,
                    bytes: &message,
                    is_needed: true,
                };
                let mut built = desk.build(&[recipe], Purpose::Ids).unwrap();
                let mut records = [Record::zeroed()];
                built.desk.fetch(scratch_bytes(built.desk.bytes), &mut records).unwrap();
                built.desk.send(records[0].start as usize / 64 * 64, [&message[..]], Vec::new()).unwrap();
                assert_eq!(built.ids(HashKind::Sha1).unwrap()[0].is_none(), is_suspect);
                message[0] ^= 1;
            }
        });
    }
}
