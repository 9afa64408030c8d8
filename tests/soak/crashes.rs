//! An acknowledged change survives a crash, and any other is whole or absent.

use std::{fs, time::Duration};

use futures_util::future::join_all;
use quern_proto::wire::JobKind;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    MIB,
    ledger::{Feeder, Round, Writer, keep_running},
    mounts::Mount,
    say_skipped, scaled, scrub,
};
use crate::harness::{Daemon, assert_problem, eventually};

const WRITERS: u64 = 4;
/// The writers' buckets take up to half of it, and a cache that shares their chunks takes the rest.
const CONFIG: &str = "max_disk = '192MiB'\nbuckets.cache.mode = 'cache'";
const EVICTED: &str = "quern_store_evicted_objects_total ";

#[tokio::test]
async fn kill_9_under_uploads_deletes_eviction_collection_and_repack_loses_nothing() {
    survive(&mut Kill, scaled(3, 1334), Daemon::builder().config(CONFIG).start()).await;
}

#[tokio::test]
async fn power_cuts_under_uploads_deletes_eviction_collection_and_repack_lose_nothing() {
    let disk = match Mount::ext4(2048 * MIB) {
        Ok(disk) => disk,
        Err(why) => return say_skipped("power cuts", &why),
    };
    let daemon = Daemon::builder().config(CONFIG).data_dir(disk.root().join("data")).start();
    let mut cut = PowerCut { disk: &disk, canaries_lost: 0 };
    survive(&mut cut, scaled(2, 134), daemon).await;
    println!("power cut: {} dropped an unsynced file written just before", cut.canaries_lost);
    assert!(cut.canaries_lost > 0, "the cuts drop no unsynced write, so they prove nothing");
}

#[tokio::test]
async fn after_a_failed_write_the_daemon_is_read_only_and_says_so() {
    let disk = match Mount::ext4(128 * MIB) {
        Ok(disk) => disk,
        Err(why) => return say_skipped("a failing disk", &why),
    };
    let mut daemon = Daemon::builder().data_dir(disk.root().join("data")).start();
    let [kept, refused] = ["/v1/buckets/default/names/kept", "/v1/buckets/default/names/refused"];
    daemon.store(kept, b"kept").await;
    disk.cut_power();

    assert_problem(daemon.delete(kept).await, 503, "read_only").await;
    assert_problem(daemon.put(refused, b"refused").await, 503, "read_only").await;
    assert!(
        assert_problem(daemon.get("/readyz").await, 503, "read_only").await.contains("Input/output error")
    );
    assert_eq!(daemon.metric("quern_read_only ").await, 1.0);
    assert_eq!(daemon.get("/healthz").await.status(), 200);
    assert_eq!(daemon.read(kept).await, b"kept");

    daemon.stop();
    disk.restore_power();
    daemon.restart();
    assert_eq!(daemon.read(kept).await, b"kept");
    daemon.store(refused, b"taken").await;
}

/// What goes with a SIGKILL.
trait Crash {
    const NAME: &str;
    const FALSIFIES_SYNCS: bool = false;

    fn before_kill(&self) {}
    fn after_kill(&mut self) {}
}

struct Kill;

impl Crash for Kill {
    const NAME: &str = "kill -9";
}

struct PowerCut<'a> {
    disk: &'a Mount,
    canaries_lost: u32,
}

impl Crash for PowerCut<'_> {
    const NAME: &'static str = "power cut";
    const FALSIFIES_SYNCS: bool = true;

    fn before_kill(&self) {
        fs::write(self.disk.root().join("canary"), "unsynced").unwrap();
        self.disk.cut_power();
    }

    fn after_kill(&mut self) {
        self.disk.restore_power();
        let canary = self.disk.root().join("canary");
        self.canaries_lost += u32::from(fs::read(&canary).unwrap_or_default().is_empty());
        let _lost_whole = fs::remove_file(canary);
    }
}

fn strike(crash: &impl Crash, daemon: &Daemon) {
    crash.before_kill();
    kill_process(Pid::from_raw(daemon.pid().cast_signed()).unwrap(), Signal::KILL).unwrap();
}

fn recover(crash: &mut impl Crash, daemon: &mut Daemon) {
    daemon.wait();
    crash.after_kill();
    daemon.restart();
}

async fn survive<C: Crash>(crash: &mut C, rounds: u32, mut daemon: Daemon) {
    // Several runs with other seeds can share a long test.
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u32>().unwrap());
    let (rounds, seed) =
        (setting("QUERN_ROUNDS").unwrap_or(rounds), setting("QUERN_SEED").unwrap_or(0).into());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut writers: Vec<_> = (0..WRITERS).map(|number| Writer::new(seed * WRITERS + number)).collect();
    let (mut feeder, mut rounds_with_eviction, mut rounds_with_lenses) = (Feeder::new(seed), 0, 0);
    feeder.fill(&daemon, EVICTED).await;
    let (mut acknowledged, mut collections, mut audited, mut deltas, mut repacks_cut) = (0, 0, 0, 0, 0);
    for number in 0..rounds {
        let round = Round { distrusts_late_answers: C::FALSIFIES_SYNCS, ..Round::default() };
        let ending = async {
            let changes = rng.u64(1..60);
            eventually("some changes are acknowledged", async || round.acknowledged.get() >= changes).await;
            rounds_with_eviction += u32::from(daemon.metric(EVICTED).await > 0.0);
            tokio::time::sleep(Duration::from_millis(rng.u64(..30))).await;
            round.is_over.set(true);
            strike(crash, &daemon);
        };
        let writing = join_all(writers.iter_mut().map(|writer| writer.work(&daemon, &round)));
        let [collecting, repacking] =
            [JobKind::Gc, JobKind::Repack].map(|job| keep_running(job, &daemon, &round));
        collections += tokio::join!(collecting, repacking, writing, feeder.work(&daemon, &round), ending).0;
        acknowledged += round.acknowledged.get();
        recover(crash, &mut daemon);

        // A repack gives way to uploads, so it is also cut short, or left to finish, with the node to itself.
        if number % 2 == 0 {
            let started = daemon.request(Method::POST, "/v1/jobs/repack").send().await;
            assert_eq!(started.unwrap().status(), 202);
            tokio::time::sleep(Duration::from_millis(rng.u64(..150))).await;
            strike(crash, &daemon);
            recover(crash, &mut daemon);
            repacks_cut += u32::from(daemon.stats().await.repack_pending_chunks > 0);
        } else {
            daemon.run_job("repack").await;
        }
        let stats = daemon.stats().await;
        deltas += stats.delta_chunks;
        rounds_with_lenses +=
            u32::from(stats.saved_by_deflate_lens_bytes > 0 && stats.saved_by_float_lens_bytes > 0);
        audited += feeder.audit(&daemon).await;
        for writer in &mut writers {
            audited += writer.audit(&daemon).await;
        }
    }
    assert_eq!(scrub(&daemon).await.damaged_objects, 0);
    println!(
        "{}: {rounds} rounds, {rounds_with_eviction} with eviction, {rounds_with_lenses} with both lenses, {acknowledged} acknowledged changes, {collections} collections; {} more in a lone \
         repack, of which {repacks_cut} cut it short; {audited} objects read back, over {deltas} deltas",
        C::NAME,
        rounds.div_ceil(2),
    );
}
