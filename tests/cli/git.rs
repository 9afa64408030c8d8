use std::{fs, path::Path, process::Command};

use super::{fails, succeeds};
use crate::harness::{Daemon, eventually, quern, random_bytes};

/// A work tree with three versions of a file.
fn make_history(folder: &Path) {
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        git.args(["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"])
            .args(arguments.split(' '));
        succeeds(git.current_dir(folder));
    };
    git("init --quiet --initial-branch main");
    for size in [20_000, 21_000, 22_000] {
        fs::write(folder.join("file"), random_bytes(1, size)).unwrap();
        git("add file");
        git("commit --quiet --message Grow");
    }
}

#[test]
fn a_work_tree_is_checked_and_repacked_and_damage_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| {
        let mut command = quern();
        command.arg("git").args(arguments).arg(folder.path());
        command
    };
    fails(&mut run(&["fsck"]), "is not a Git repository");
    make_history(folder.path());
    assert!(succeeds(&mut run(&["fsck"])).starts_with("checked 9 objects"));
    fs::write(folder.path().join("no-card.toml"), "engine.gpus = []").unwrap();
    fails(
        run(&["repack", "--engine", "gpu", "--config", "no-card.toml"]).current_dir(&folder),
        "--engine cpu",
    );
    let report = succeeds(run(&["repack", "--engine", "gpu", "--json"]).env("QUERN_TEST_CARD", "absent"));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(
        report["objects"] == 9
            && report["bytes"].as_u64() < Some(30_000)
            && report["effort"]["gpu_bytes"] != 0,
        "{report}"
    );

    fs::write(folder.path().join(".git/refs/heads/lost"), "1".repeat(40)).unwrap();
    let output = run(&["fsck"]).output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stdout).contains("refs/heads/lost")
    );
}

#[tokio::test]
async fn a_daemon_lends_its_card_to_the_upkeep_of_a_mirror() {
    let (tree, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let builder = || Daemon::builder().data_dir(data.path()).on_shim(true).config("repack.idle = '50ms'");
    builder().start().stop();
    make_history(tree.path());
    let mirror = data.path().join("git/code/a.git");
    fs::create_dir_all(mirror.parent().unwrap()).unwrap();
    fs::rename(tree.path().join(".git"), &mirror).unwrap();
    fs::write(mirror.join("quern-repository"), "a.git").unwrap();

    let daemon = builder().start();
    eventually("it is repacked", async || daemon.metric("quern_git_runs_total{work=\"repack\"").await == 1.0)
        .await;
    assert!(daemon.metric("quern_git_work_bytes_total{path=\"gpu\"").await > 0.0);
    assert_eq!(daemon.metric("quern_git_work_bytes_total{path=\"cpu\"").await, 0.0);
    assert_eq!(daemon.metric("quern_gpu_retirements_total").await, 0.0);
}
