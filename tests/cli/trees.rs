use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::Read,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, symlink},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use quern_proto::ObjectId;
use rustix::process::{Pid, Signal, kill_process};
use tar::EntryType::{self, Directory, Fifo, GNULongName, Link, Regular, Symlink};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{against_mock, fails, reply, succeeds, write_file};
use crate::{
    edge::relay::Relay,
    harness::{Daemon, eventually, random_bytes},
};

/// All that a tree promises to keep.
fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let entries = WalkDir::new(root).min_depth(1).into_iter().map(Result::unwrap);
    let describe_one = |entry: walkdir::DirEntry| {
        let (path, found) = (entry.path(), entry.metadata().unwrap());
        let description = match found.file_type() {
            kind if kind.is_dir() => "a folder".into(),
            kind if kind.is_symlink() => format!("a link to {:?}", fs::read_link(path).unwrap()),
            _ => format!("{} {:o}", ObjectId::of(&fs::read(path).unwrap()), found.mode() & 0o100),
        };
        (path.strip_prefix(root).unwrap().to_owned(), description)
    };
    entries.map(describe_one).collect()
}

fn make_build(daemon: &Daemon, name: &str) -> PathBuf {
    let root = daemon.folder().join(name);
    let deep = format!("{0}/{0}/é{0}", "long".repeat(30));
    for (path, size) in [("bin/app", 70_000), ("empty", 0), ("block", 512), (&deep, 5), (&"n".repeat(100), 1)]
    {
        write_file(daemon, &format!("{name}/{path}"), &random_bytes(1, size));
    }
    fs::write(root.join(OsStr::from_bytes(b"\xff\n")), "odd").unwrap();
    fs::set_permissions(root.join("bin/app"), Permissions::from_mode(0o750)).unwrap();
    fs::create_dir_all(root.join("logs/none")).unwrap();
    for (link, target) in
        [("run", "./bin//app"), ("lib", "bin/"), ("up", ".."), ("gone", "/absent"), ("far", &deep)]
    {
        symlink(target, root.join(link)).unwrap();
    }
    root
}

/// Entries as no careful writer would make them: a type, a path, and a link's target or a file's text.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, path, text) in entries {
        let (mut header, is_link) = (tar::Header::new_gnu(), matches!(kind, Symlink | Link));
        let (target, content) = if is_link { (text, "") } else { ("", text) };
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o6777);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn a_tree_comes_back_identical_in_place_of_the_old_folder_and_tar_reads_it_too() {
    let daemon = Daemon::start();
    let (build, [out, by_tar]) =
        (make_build(&daemon, "build"), ["out", "tar"].map(|it| daemon.folder().join(it)));
    let run = |line: &str| succeeds(daemon.command().args(line.split(' ')));
    let printed = run("put --tree --name v1 build");
    run("get v1 -o v1.tar");
    let id = ObjectId::of(&fs::read(daemon.folder().join("v1.tar")).unwrap());
    assert_eq!(printed, format!("{id}  build\n"));

    write_file(&daemon, "out/read-only/stale", b"old");
    fs::set_permissions(out.join("read-only"), Permissions::from_mode(0o500)).unwrap();
    fs::set_permissions(&out, Permissions::from_mode(0o710)).unwrap();
    symlink("../build", out.join("bin")).unwrap();
    let before = describe(&build);
    run("get --tree v1 -o out/");
    run(&format!("get --tree {id} -o new/er"));
    fs::create_dir(&by_tar).unwrap();
    succeeds(Command::new("tar").args(["-xmf", "../v1.tar"]).current_dir(&by_tar));
    for copy in [&build, &out, &daemon.folder().join("new/er"), &by_tar] {
        assert_eq!(describe(copy), before, "{copy:?}");
    }
    assert_eq!(out.metadata().unwrap().mode() & 0o777, 0o710);
    let around = ["get", "--tree", "v1", "-o", "absent/../../out"];
    fails(daemon.command().current_dir(&out).args(around), "the current one");
    assert!(!describe(daemon.folder()).keys().any(|path| path.to_string_lossy().contains(".quern-")));
}

#[test]
fn a_trees_id_depends_on_nothing_that_it_does_not_keep() {
    let daemon = Daemon::start();
    let (_, other) = (make_build(&daemon, "one"), make_build(&daemon, "other"));
    File::open(other.join("block")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::set_permissions(other.join("empty"), Permissions::from_mode(0o600)).unwrap();
    let _socket = UnixListener::bind(other.join("socket")).unwrap();
    let output = daemon.command().args(["put", "--tree", "one", "other"]).output().unwrap();
    // Users keep these ids, so no later version may pack a folder differently.
    let id = "95b1f2d24581695c4cd3ce1dc76536d35c30252a4a63f995451886ded6c8f61f";
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{id}  one\n{id}  other\n"));
    assert_eq!(output.stderr, b"quern: other/socket: skipped: not a file, a folder or a link\n");
}

#[test]
fn a_new_version_sends_only_what_differs_under_any_name() {
    let daemon = Daemon::start();
    let link = Relay::to(daemon.address());
    let put = |name: &str, folder: &str| {
        succeeds(daemon.command().args(["put", "--tree", "--server", &link.url(), "--name", name, folder]));
        link.take_moved_bytes()
    };
    for number in 0..20 {
        write_file(&daemon, &format!("app/{number}"), &random_bytes(number, 100_000));
        write_file(&daemon, &format!("other/{number}"), &random_bytes(100 + number, 100_000));
    }
    assert!(put("app/1.0/linux", "app") > 2_000_000);
    assert!(put("app/1.1/mac", "other") > 2_000_000);
    for (seed, name) in (50..).zip(["app/1.1/linux", "app/1.1/linux", "unrelated"]) {
        write_file(&daemon, "app/7", &random_bytes(seed, 90_000));
        let moved_bytes = put(name, "app");
        assert!((90_000..450_000).contains(&moved_bytes), "{name}: {moved_bytes}");
    }
    succeeds(daemon.command().args(["get", "--tree", "unrelated", "-o", "out"]));
    assert_eq!(describe(&daemon.folder().join("out")), describe(&daemon.folder().join("app")));
}

#[tokio::test]
async fn a_bad_tree_writes_nothing_anywhere_and_leaves_the_old_folder() {
    let (daemon, home) = (Daemon::start(), TempDir::new().unwrap());
    for folder in ["out", "outside"] {
        fs::create_dir(home.path().join(folder)).unwrap();
        fs::write(home.path().join(folder).join("kept"), "kept").unwrap();
    }
    let (before, outside) = (describe(home.path()), &format!("{}/outside", home.path().display()));
    let (kept, long) = (&format!("{outside}/kept"), &"a/".repeat(3000));
    let cases = [
        (archive(&[(Regular, "../../outside/new", "x")]), "leads out"),
        (archive(&[(Regular, &format!("{outside}/new"), "x")]), "leads out"),
        (archive(&[(GNULongName, "l", "a/../../../new"), (Regular, "a", "x")]), "leads out"),
        (archive(&[(Symlink, "a", outside), (Regular, "a/new", "x")]), "through a link"),
        (
            archive(&[(Symlink, "a", outside), (Directory, "a/", ""), (Regular, "a/new", "x")]),
            "through a link",
        ),
        (archive(&[(Symlink, "a", outside), (Symlink, "./a/b/new", "x")]), "through a link"),
        (archive(&[(Symlink, "a", kept), (Regular, "a", "x")]), "File exists"),
        (archive(&[(Directory, "a", ""), (Symlink, "a", outside), (Regular, "a/new", "x")]), "File exists"),
        (archive(&[(Link, "a", kept)]), "only files, folders"),
        (archive(&[(Fifo, "a", "")]), "only files, folders"),
        (archive(&[(GNULongName, "l", long)]), "over 4096 bytes"),
        (archive(&[(Regular, "a", long)])[..2000].to_vec(), "ends inside"),
        (archive(&[(Regular, "a", "")])[..512].to_vec(), "not a tree"),
        ([vec![0; 2000], vec![1]].concat(), "not a tree"),
        (random_bytes(1, 200_000), "not a tree"),
        (Vec::new(), "not a tree"),
    ];
    for (bytes, cause) in cases {
        daemon.store("/v1/buckets/default/names/bad", &bytes).await;
        fails(daemon.command().args(["get", "--tree", "bad", "-o", "out"]).current_dir(&home), cause);
        assert_eq!(describe(home.path()), before, "{cause}");
    }

    daemon.store("/v1/buckets/default/names/good", &archive(&[(Regular, "./a/b", "x")])).await;
    let get_to = |folder| {
        let mut command = daemon.command();
        command.args(["get", "--tree", "good", "-o", folder]).current_dir(home.path().join("out"));
        command
    };
    for (folder, cause) in
        [(".", "current one"), ("..", "current one"), ("kept", "not a folder"), ("-", "a folder")]
    {
        fails(&mut get_to(folder), cause);
    }
    assert_eq!(describe(home.path()), before);
    succeeds(&mut get_to("new"));
    assert_eq!(home.path().join("out/new/a/b").metadata().unwrap().mode() & 0o7100, 0o100);
}

#[tokio::test]
async fn a_tree_with_the_wrong_id_or_an_interrupted_one_leaves_the_old_folder() {
    let home = TempDir::new().unwrap();
    fs::create_dir_all(home.path().join("out/kept")).unwrap();
    let (before, id) = (describe(home.path()), ObjectId::of(b"right").to_string());
    let get = |mut command: Command| {
        command.args(["get", "--tree", &id, "-o", "out"]).current_dir(&home);
        command
    };
    let tree = || archive(&[(Regular, "arrived", "x")]);
    let wrong = against_mock(move |_, stream| reply(stream, tree().len(), &tree()));
    fails(&mut get(wrong), "but its bytes have the id");
    assert_eq!(describe(home.path()), before);

    let stalled = || {
        get(against_mock(move |_, stream| {
            reply(stream, 1 << 20, &tree());
            let _client_gone = stream.read(&mut [0]);
        }))
    };
    let mut running = stalled().spawn().unwrap();
    eventually("a file has arrived", async || describe(home.path()).keys().any(|it| it.ends_with("arrived")))
        .await;
    fails(&mut stalled(), "another quern get is writing it");
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    assert_eq!(running.wait().unwrap().code(), Some(130));
    assert_eq!(describe(home.path()), before);
}

#[test]
fn a_plain_put_of_a_folder_ends_by_saying_what_a_tree_would_keep() {
    let daemon = Daemon::start();
    make_build(&daemon, "build");
    let output = daemon.command().args(["put", "build"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let expected =
        "quern: skipped 5 symbolic links, 1 empty folder, 1 executable bit: `quern put --tree` keeps";
    assert!(output.status.success() && stderr.lines().last().unwrap().starts_with(expected), "{stderr}");
    fails(daemon.command().args(["put", "--tree", "build/empty"]), "--tree takes folders");
}
