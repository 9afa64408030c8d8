use std::fs;

use fastrand::Rng;

use super::{MEMORY_BYTES, Sample, desks};
use crate::{
    Crew,
    format::{
        config,
        delta::Delta,
        differ::{Base, index_of},
        entry::{Form, head},
        pack_index::{self, Listing},
        staging, zlib,
    },
    fsck,
    types::id::{HashKind, Id, Kind, seal},
};

fn mangle(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..bytes.len().max(1));
        match (rng.usize(..8), bytes.get_mut(at)) {
            (0, _) => bytes.truncate(at),
            (1, _) => drop(bytes.splice(at..at, vec![0xFF; rng.usize(1..12)])),
            (2, Some(_)) => drop(bytes.remove(at)),
            (3, Some(byte)) => *byte = rng.choice(*b"\0 \n<>/\x7f\x80").unwrap(),
            (_, byte) => byte.into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}

fn rounds(usual: u64) -> std::ops::Range<u64> {
    0..usual * if std::env::var_os("QUERN_SOAK").is_some() { 50 } else { 1 }
}

#[test]
fn damage_to_a_pack_or_its_index_is_never_called_sound() {
    let sample = Sample::of("sha1", 20, 12);
    for seed in rounds(400) {
        let mut rng = Rng::with_seed(seed);
        let path = sample.pack_files(rng.choice(["pack", "idx"]).unwrap()).remove(0);
        let original = fs::read(&path).unwrap();
        let mut bytes = original[..original.len() - 20].to_vec();
        mangle(&mut rng, &mut bytes);
        // With a checksum that fits, the readers behind it are reached.
        sample.write(&path, seal(HashKind::Sha1, bytes));
        assert!(!sample.fsck().is_sound() || sample.git_accepts(), "seed {seed}");
        sample.write(&path, original);
    }
}

#[test]
fn a_mangled_delta_in_a_well_formed_pack_stops_neither_the_cores_nor_the_card() {
    let (sample, desks, hash) = (Sample::empty("sha1"), desks(), HashKind::Sha1);
    let base = Vec::from_iter((0..3000_u32).map(|number| (number * number / 7) as u8));
    let target = [&base[2000..], b"something new", &base[..1500]].concat();
    let mut sound = 0;
    for seed in rounds(300) {
        let mut delta = Base::new(&base, &index_of(&base)).delta(&target);
        mangle(&mut Rng::with_seed(seed), &mut delta);
        let made = Delta::parse(&delta).filter(Delta::is_sound).and_then(|delta| delta.apply(&base));
        let whole = [head(Form::Whole(Kind::Blob), base.len() as u64), zlib::deflate(&base)].concat();
        let changed =
            [head(Form::Behind(whole.len() as u64), delta.len() as u64), zlib::deflate(&delta)].concat();
        let listing = |content: &[u8], offset: usize, entry: &[u8]| Listing {
            id: Id::of(hash, Kind::Blob, content).unwrap(),
            offset: offset as u64,
            crc: Some(libdeflater::crc32(entry)),
        };
        let mut listings = [
            listing(&base, 12, &whole),
            listing(made.as_ref().unwrap_or(&target), 12 + whole.len(), &changed),
        ];
        listings.sort_by_key(|listing| listing.id);
        let pack = seal(hash, [b"PACK\0\0\0\x02\0\0\0\x02", &whole[..], &changed].concat());
        sample.write(
            "objects/pack/a.idx",
            pack_index::write(hash, &listings, Id::read(hash, &pack[pack.len() - 20..]).unwrap()),
        );
        sample.write("objects/pack/a.pack", pack);
        let checked = fsck(sample.path(), &Crew::new(Some(&desks), MEMORY_BYTES, &|| true)).unwrap();
        assert_eq!(
            (checked.is_sound(), &checked.findings),
            (sample.git_accepts(), &sample.fsck().findings),
            "seed {seed}"
        );
        sound += usize::from(checked.is_sound());
    }
    assert!(sound > 0 && desks.trouble().is_none());
}

#[test]
fn a_mangled_commit_tree_or_tag_gets_gits_verdict() {
    let sample = Sample::of("sha1", 21, 8);
    for seed in rounds(300) {
        let mut rng = Rng::with_seed(seed);
        let (kind, name) = rng.choice([("commit", "main"), ("tree", "main^{tree}"), ("tag", "v7")]).unwrap();
        let mut bytes = sample.try_git(&format!("cat-file {kind} {name}"), b"").stdout;
        mangle(&mut rng, &mut bytes);
        let before = sample.objects();
        let id = sample.add(kind, &bytes);
        sample.write("refs/tags/odd", format!("{id}\n"));
        let checked = sample.fsck();
        assert_eq!(
            checked.is_sound(),
            sample.git_accepts(),
            "seed {seed}: {:?}: {checked:?}",
            bytes.escape_ascii().to_string()
        );
        if !before.contains(&id) {
            fs::remove_file(sample.path().join("objects").join(&id[..2]).join(&id[2..])).unwrap();
        }
        fs::remove_file(sample.path().join("refs/tags/odd")).unwrap();
    }
}

#[test]
fn a_mangled_index_or_config_is_read_without_a_panic() {
    let sample = Sample::of("sha1", 22, 8);
    for version in [2, 4] {
        sample.git(&format!("-c index.version={version} read-tree main"));
        let files = ["index", "config"].map(|name| fs::read(sample.path().join(name)).unwrap());
        assert!(staging::objects_in(HashKind::Sha1, &files[0]).is_some_and(|ids| !ids.is_empty()));
        for seed in rounds(2000) {
            let [mut index, mut settings] = files.clone();
            index.truncate(index.len() - 20);
            [&mut index, &mut settings]
                .into_iter()
                .for_each(|bytes| mangle(&mut Rng::with_seed(seed), bytes));
            staging::objects_in(HashKind::Sha1, &seal(HashKind::Sha1, index));
            config::parse(&settings);
        }
        fs::remove_file(sample.path().join("index")).unwrap();
    }
}
