use std::fs;

use super::{MEMORY_BYTES, Sample, desks};
use crate::{
    Crew,
    format::pack_index,
    fsck,
    types::id::{HashKind, Id},
};

const WHO: &str = "Tests <tests@example.invalid> 1700000000 +0000";

fn assert_same_verdict(sample: &Sample, subject: &str, cause: &str) {
    let checked = sample.fsck();
    assert_eq!(checked.is_sound(), sample.git_accepts(), "{cause}: {checked:?}");
    let findings = Vec::from_iter(checked.findings.iter().map(ToString::to_string));
    let is_named = findings.iter().any(|it| it.contains(subject) && it.contains(cause));
    assert!(
        if cause.is_empty() { findings.is_empty() } else { is_named },
        "{subject}, {cause}: {findings:?}"
    );
}

#[test]
fn each_malformed_object_gets_gits_verdict_and_is_named() {
    let sample = Sample::of("sha1", 1, 3);
    assert_same_verdict(&sample, "", "");
    let (tree, commit, blob) =
        (sample.git("rev-parse main^{tree}"), sample.git("rev-parse main"), sample.add("blob", b"a"));
    let modules = sample.add("blob", b"[submodule \"../a\"]\npath = a\nurl = https://git.example/a\n");
    let entry = |head: &str, id: &str| [head.as_bytes(), &[0], &hex::decode(id).unwrap()].concat();
    let by = |who: &str| format!("tree {tree}\nauthor {who}\ncommitter {WHO}\n\nA message\n").into_bytes();
    let tag = |rest: &str| format!("object {commit}\n{rest}\n\nA message\n").into_bytes();
    for (kind, bytes, cause) in [
        ("commit", by(WHO), ""),
        ("commit", by("Tests 1 +0000"), "missingEmail"),
        ("commit", by("Tests<a> 1 +0000"), "missingSpaceBeforeEmail"),
        ("commit", by("Tests <a> 01 +0000"), "zeroPaddedDate"),
        ("commit", by("Tests <a> 99999999999999999999 +0000"), "badDateOverflow"),
        ("commit", by("Tests <a> 1 +000"), "badTimezone"),
        ("commit", by(&format!("{WHO}\nauthor {WHO}")), "multipleAuthors"),
        ("commit", format!("tree {tree}\nauthor {WHO}\n\n").into(), "missingCommitter"),
        ("commit", [by(WHO), vec![0]].concat(), "nulInCommit"),
        ("commit", b"tree 12\n\n".into(), "commit"),
        ("tag", tag(&format!("type commit\ntag v\ntagger {WHO}")), ""),
        ("tag", tag("type commit\ntag v"), "missingTaggerEntry"),
        ("tag", tag(&format!("type commit\ntag a..b\ntagger {WHO}")), "badTagName"),
        ("tag", tag("type thing\ntag v"), "tag"),
        ("tree", [entry("100644 a.b", &blob), entry("40000 a", &tree)].concat(), ""),
        ("tree", [entry("100644 b", &blob), entry("100644 a", &blob)].concat(), "treeNotSorted"),
        (
            "tree",
            [entry("100644 a", &blob), entry("100644 a.b", &blob), entry("40000 a", &tree)].concat(),
            "duplicateEntries",
        ),
        ("tree", entry("040000 a", &tree), "zeroPaddedFilemode"),
        ("tree", entry("100600 a", &blob), "badFilemode"),
        ("tree", entry("100644 .GIT", &blob), "hasDotgit"),
        ("tree", entry("100644 ..", &blob), "hasDotdot"),
        ("tree", entry("100644 a/b", &blob), "fullPathname"),
        ("tree", entry("120000 .gitmodules", &blob), "gitmodulesSymlink"),
        ("tree", entry("100644 .gitmodules", &modules), "gitmodulesName"),
        ("tree", entry("100644 a", &blob)[..15].into(), "tree"),
        ("tree", entry("40000 a", &blob), "for a tree"),
        ("tree", entry("100644 a", &"1".repeat(40)), "1111111111"),
    ] {
        let copy = sample.copy();
        let id = copy.add(kind, &bytes);
        copy.write("refs/tags/odd", format!("{id}\n"));
        assert_same_verdict(&copy, if cause == "gitmodulesName" { &modules } else { "" }, cause);
    }
}

#[test]
fn a_link_counts_only_if_something_reaches_it() {
    let sample = Sample::of("sha256", 2, 3);
    let orphan = format!("tree {}\nauthor {WHO}\ncommitter {WHO}\n\n", "2".repeat(64));
    let id = sample.add("commit", orphan.as_bytes());
    assert_same_verdict(&sample, "", "");
    sample.write("refs/heads/orphan", format!("{id}\n"));
    assert_same_verdict(&sample, "", &"2".repeat(64));
}

#[test]
fn a_loose_object_with_other_bytes_is_named() {
    let sample = Sample::of("sha1", 3, 3);
    let [one, other] = [b"one", b"two"].map(|bytes| sample.add("blob", bytes));
    let file = |id: &str| sample.path().join("objects").join(&id[..2]).join(&id[2..]);
    sample.write(file(&one), fs::read(file(&other)).unwrap());
    assert_same_verdict(&sample, &one, &other);
    sample.write(file(&one), "");
    assert_same_verdict(&sample, &one[2..], " ");
}

#[test]
fn the_card_notices_a_wrong_id_that_every_checksum_covers() {
    let (sample, desks) = (Sample::of("sha1", 4, 10), desks());
    let index = sample.pack_files("idx").remove(0);
    let (mut listings, pack) = pack_index::read(HashKind::Sha1, &fs::read(&index).unwrap()).unwrap();
    let mut bytes = listings[5].id.as_bytes().to_vec();
    bytes[19] ^= 1;
    let right = std::mem::replace(&mut listings[5].id, Id::read(HashKind::Sha1, &bytes).unwrap());
    sample.write(index, pack_index::write(HashKind::Sha1, &listings, pack));
    assert_same_verdict(&sample, &hex::encode(bytes), &format!("its bytes have the id {right}"));
    let crew = Crew::new(Some(&desks), MEMORY_BYTES, &|| true);
    assert_eq!(fsck(sample.path(), &crew).unwrap().findings, sample.fsck().findings);
    assert!(crew.take_effort().gpu_bytes > 0 && sample.repack().is_err());
}

#[test]
fn symbolic_refs_get_gits_verdict() {
    let sample = Sample::of("sha1", 5, 3);
    for (name, target, cause) in [
        ("refs/remotes/origin/HEAD", "refs/heads/main", ""),
        ("refs/remotes/origin/HEAD", "refs/remotes/origin/gone", "has no id"),
        ("refs/heads/loop", "refs/heads/loop", "has no id"),
        ("HEAD", "refs/heads/unborn", ""),
        ("HEAD", "refs/tags/some", "no branch"),
    ] {
        let copy = sample.copy();
        copy.write(name, format!("ref: {target}\n"));
        assert_same_verdict(&copy, name, cause);
        copy.repack().unwrap();
    }
}

#[test]
fn an_excuse_covers_only_its_rule_or_its_objects() {
    let sample = Sample::of("sha1", 6, 3);
    let id = sample.add(
        "commit",
        format!("tree {}\nauthor Tests 1 +0000\n\n", sample.git("rev-parse main^{tree}")).as_bytes(),
    );
    sample.git("config fsck.missingEmail ignore");
    assert_same_verdict(&sample, &id, "missingCommitter");
    sample.git("config fsck.skipList excused");
    assert!(fsck(sample.path(), &super::cores()).unwrap_err().to_string().contains("excused"));
    sample.write("excused", id + "\n");
    assert_same_verdict(&sample, "", "");
}
