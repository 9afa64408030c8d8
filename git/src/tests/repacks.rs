use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use quern_gpu::git::{Desk, DeskSize, Desks};

use super::{MEMORY_BYTES, Sample, cores, desks};
use crate::{Crew, Error, fsck, repack};

#[test]
fn git_accepts_what_is_made_of_any_history() {
    for seed in 0..6 {
        let sample = Sample::of(["sha1", "sha256"][seed as usize % 2], seed, 1 + 30 * seed as usize);
        sample.add("blob", b"nothing reaches this");
        // So little memory makes many batches.
        let crew = Crew::new(None, [MEMORY_BYTES, 1 << 16][seed as usize / 3], &|| true);
        let repacked = sample.repack_with(seed % 3 == 0, &crew);
        assert!(seed == 0 || (repacked.deltas > 0 && repacked.bytes < repacked.bytes_before), "{repacked:?}");
        assert_eq!(["pack", "idx", "rev", "bitmap"].map(|ending| sample.pack_files(ending).len()), [1; 4]);
        assert!(sample.git("count-objects").starts_with("0 objects"));
        assert_eq!(sample.repack_with(false, &crew).objects, repacked.objects);
    }
}

#[test]
fn the_card_makes_the_same_deltas_as_the_cores() {
    for (hash, is_deep, commits) in [("sha1", false, 50), ("sha256", true, 12)] {
        let (sample, desks) = (Sample::of(hash, 7, commits), desks());
        let (twin, crew) = (sample.copy(), Crew::new(Some(&desks), MEMORY_BYTES, &|| true));
        sample.repack_with(is_deep, &crew);
        twin.repack_with(is_deep, &cores());
        let bases =
            |it: &Sample| it.git("cat-file --batch-all-objects --batch-check=%(objectname)%(deltabase)");
        assert_eq!(bases(&sample), bases(&twin));
        let effort = crew.take_effort();
        assert!(desks.trouble().is_none() && effort.gpu_bytes > 10 * effort.cpu_bytes, "{effort:?}");
    }
}

#[test]
fn the_cores_take_over_from_a_card_that_fails() {
    struct Failing(quern_gpu::git::OwnDesks, AtomicUsize);
    impl Desks for Failing {
        fn size(&self) -> Option<DeskSize> {
            self.0.size()
        }

        fn with_desk(&self, work: &mut (dyn FnMut(&mut Desk) -> Result<(), quern_gpu::Error> + '_)) {
            let is_sound = self.1.fetch_add(1, Relaxed) == 0;
            self.0.with_desk(&mut |desk| if is_sound { work(desk) } else { Err(quern_gpu::Error::NoCard) });
        }
    }
    let failing = Failing(desks(), AtomicUsize::new(0));
    let crew = Crew::new(Some(&failing), MEMORY_BYTES, &|| true);
    Sample::of("sha1", 8, 15).repack_with(false, &crew);
    assert!(failing.0.trouble().is_some() && crew.take_effort().cpu_bytes > 0);
}

#[test]
fn reference_deltas_large_offsets_several_packs_and_huge_blobs_are_read() {
    let sample = Sample::of("sha1", 9, 40);
    let name =
        sample.git("pack-objects --quiet --all --no-reuse-delta --index-version=2,64 objects/pack/pack");
    let mut huge = vec![7; 9 << 20];
    let ids = [0, 5000].map(|at| {
        huge[at] = 8;
        sample.add("blob", &huge)
    });
    sample.feed("pack-objects --quiet objects/pack/pack", (ids.join("\n") + "\n").as_bytes());
    sample.git("prune-packed");
    sample.add("blob", &huge[1..]);
    sample.git("multi-pack-index write");
    assert!(
        sample
            .git(&format!("verify-pack --stat-only objects/pack/pack-{name}.pack"))
            .contains("chain length")
    );
    let desks = desks();
    assert!(fsck(sample.path(), &Crew::new(Some(&desks), MEMORY_BYTES, &|| true)).unwrap().is_sound());
    sample.repack_with(false, &cores());
    assert_eq!(sample.pack_files("pack").len(), 1);
}

#[test]
fn a_kept_pack_stays() {
    let sample = Sample::of("sha1", 10, 10);
    let kept = sample.pack_files("pack").remove(0);
    fs::write(kept.with_extension("keep"), "").unwrap();
    sample.add("blob", b"loose");
    sample.repack_with(false, &cores());
    assert!(kept.exists() && sample.pack_files("pack").len() == 2);
}

#[test]
fn shallow_clones_and_work_trees_are_repacked() {
    let (origin, clone) = (Sample::of("sha1", 11, 20), Sample(tempfile::TempDir::new().unwrap()));
    clone.git(&format!("clone --quiet --depth 3 --no-checkout file://{} .", origin.path().display()));
    clone.write("staged", "only the index has this");
    clone.git("add staged");
    let before = clone.objects();
    clone.repack().unwrap();
    assert!(clone.objects() == before && clone.git_accepts() && clone.fsck().is_sound());
}

#[test]
fn what_cannot_be_repacked_safely_is_refused_by_name_and_left_alone() {
    let sample = Sample::of("sha1", 12, 5);
    let holder = format!(
        "{} {}",
        std::os::unix::process::parent_id(),
        rustix::system::uname().nodename().to_string_lossy()
    );
    let extension = |line| format!("[core]\nrepositoryformatversion = 1\n[extensions]\n{line}\n");
    for (file, text, cause) in [
        ("gc.pid", holder, "gc.pid"),
        ("gc.pid", "1 elsewhere.example".into(), "gc.pid"),
        ("objects/maintenance.lock", String::new(), "maintenance.lock"),
        ("objects/info/alternates", "../other\n".into(), "alternates"),
        ("info/grafts", "ab\n".into(), "grafts"),
        ("config", extension("partialClone = origin"), "partial clone"),
        ("config", extension("preciousObjects = true"), "preciousObjects"),
        ("config", extension("refStorage = reftable"), "reftable"),
        ("refs/heads/lost", "1".repeat(40), "refs/heads/lost"),
    ] {
        let copy = sample.copy();
        copy.write(file, &text);
        let packs = copy.pack_files("pack");
        let error = copy.repack().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(
            (copy.pack_files("pack"), fs::read_to_string(copy.path().join(file)).unwrap()),
            (packs, text)
        );
    }
}

#[test]
fn a_repack_that_is_stopped_at_any_step_changes_nothing() {
    let sample = Sample::of("sha1", 13, 10);
    let (packs, objects) = (sample.pack_files("pack"), sample.objects());
    for steps in 0.. {
        let taken = AtomicUsize::new(0);
        match repack(
            sample.path(),
            false,
            &Crew::new(None, MEMORY_BYTES, &|| taken.fetch_add(1, Relaxed) < steps),
        ) {
            Err(Error::Stopped) => assert_eq!(sample.pack_files("pack"), packs),
            outcome => {
                return assert!(outcome.is_ok() && steps > 7 && sample.objects() == objects, "{outcome:?}");
            }
        }
    }
}

#[test]
fn what_is_pushed_at_any_step_of_a_repack_stays() {
    let (sample, pushes) = (Sample::of("sha1", 14, 10), AtomicUsize::new(0));
    let push = || {
        let number = pushes.fetch_add(1, Relaxed);
        let id = sample.add("blob", number.to_string().as_bytes());
        if number % 2 == 0 {
            sample.feed("pack-objects --quiet objects/pack/pack", format!("{id}\n").as_bytes());
            sample.git("prune-packed");
        }
        sample.git(&format!("update-ref refs/tags/pushed-{number} {id}")).is_empty()
    };
    repack(sample.path(), false, &Crew::new(None, MEMORY_BYTES, &push)).unwrap();
    assert!(sample.git_accepts() && pushes.into_inner() > 7);
}

#[test]
fn a_prune_at_any_step_of_a_repack_loses_nothing() {
    let sample = Sample::of("sha1", 15, 3);
    for step in 0.. {
        let (copy, taken) = (sample.copy(), AtomicUsize::new(0));
        let prune = || taken.fetch_add(1, Relaxed) != step || copy.git("prune").is_empty();
        let outcome = repack(copy.path(), false, &Crew::new(None, MEMORY_BYTES, &prune));
        assert_eq!(copy.objects(), sample.objects(), "step {step}: {outcome:?}");
        if taken.into_inner() <= step {
            return assert!(outcome.is_ok());
        }
    }
}

#[test]
fn the_new_pack_belongs_to_the_owner_of_the_old() {
    let sample = Sample::of("sha1", 16, 3);
    if std::os::unix::fs::chown(sample.path().join("objects/pack"), Some(4242), Some(4243)).is_err() {
        return eprintln!("SKIPPED: only root can give a folder away");
    }
    sample.repack().unwrap();
    let pack = fs::metadata(&sample.pack_files("pack")[0]).unwrap();
    assert_eq!((pack.uid(), pack.gid()), (4242, 4243));
}

#[test]
fn a_history_whose_walk_outgrows_the_memory_is_refused() {
    let sample = Sample::empty("sha1");
    let commit = "commit refs/heads/main\ncommitter Tests <tests@example.invalid> 1 +0000\ndata 0\n";
    let files = String::from_iter((0..300).map(|file| format!("M 644 inline 0/{file}\ndata 3\n{file:03}\n")));
    let moves = String::from_iter((0..300).map(|folder| format!("{commit}R {folder} {}\n", folder + 1)));
    sample.feed("fast-import --quiet", format!("{commit}{files}{moves}").as_bytes());
    let error = repack(sample.path(), false, &Crew::new(None, 1 << 20, &|| true)).unwrap_err();
    assert!(error.to_string().contains("more memory"), "{error}");
    sample.repack_with(false, &cores());
}
