//! Sinks that wait or panic, and what must go on meanwhile.

use std::thread::{self, ThreadId};

use futures_util::{StreamExt, future::join_all, stream};
use parking_lot::RwLock;

use super::*;
use crate::UploadError;

/// Wants every chunk, and runs a hook with the name of each call.
#[derive(Clone)]
struct Hooked(Arc<dyn Fn(&str) + Send + Sync>);

impl Sink for Hooked {
    fn lookup(
        &self,
        chunks: &[(ChunkId, u32)],
        _: &dyn Fn(usize) -> Hint,
    ) -> Result<Box<dyn Claims>, Refused> {
        self.0("lookup");
        Ok(Box::new((self.clone(), Vec::from_iter(0..chunks.len()))))
    }

    fn rest(&self) {
        self.0("rest");
    }
}

impl Claims for (Hooked, Vec<usize>) {
    fn wanted(&self) -> &[usize] {
        &self.1
    }

    fn write(self: Box<Self>, _: &[(Codec, &[u8])]) -> Result<(), Refused> {
        self.0.0("write");
        Ok(())
    }
}

async fn upload(engine: &Engine, bytes: Vec<u8>, sink: &Hooked) -> Result<(), UploadError<Infallible>> {
    engine.upload(stream::iter([Ok(Bytes::from(bytes))]), Arc::new(sink.clone())).await.map(drop)
}

#[test]
fn writers_that_wait_for_room_hold_up_no_download_scrub_or_repack() {
    for mode in [Mode::Gpu, Mode::Cpu] {
        let engine = &Bench::new(&Settings { lanes: 1, gpu_memory_bytes: 32 << 20, ..settings(mode) }).engine;
        let (room, waiting) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
        let (writers_room, writers) = (room.clone(), waiting.clone());
        let sink = &Hooked(Arc::new(move |call| {
            if call == "write" {
                writers.fetch_add(1, SeqCst);
                drop(writers_room.try_read_for(PATIENCE).expect("the other work was held up"));
            }
        }));
        let no_room = room.write();
        thread::scope(|scope| {
            // They pack to half their size, so they overfill the arena, and outnumber the CPU path's threads.
            let half_noise = |seed| [noise(seed, 16 << 10), vec![0; 16 << 10]].concat();
            let object =
                move |seed: u64| Vec::from_iter((0..100).flat_map(|part| half_noise(100 * seed + part)));
            let uploads = scope
                .spawn(move || block_on(join_all((0..6).map(|seed| upload(engine, object(seed), sink)))));
            // On the GPU path that is more than there are lanes.
            while waiting.load(SeqCst) < if mode == Mode::Gpu { 2 } else { engine.cpu_threads() } {
                assert!(!uploads.is_finished());
                thread::sleep(Duration::from_millis(10));
            }

            let chunk = compressible(1, 20_000);
            assert_eq!(scrub_sound_and_damaged(engine), [true, false]);
            assert_eq!(engine.recoder().sketch(&[raw(&chunk)]), CpuRecoder::default().sketch(&[raw(&chunk)]));
            if mode == Mode::Gpu {
                let (mut buffer, places) = downloads::packed(engine, &[chunk], |_| 0);
                assert!(engine.decoding(1 << 20, 0).on_gpu(&mut buffer, places));
            }
            drop(no_room);
            assert!(uploads.join().unwrap().iter().all(Result::is_ok));
        });
    }
}

#[test]
fn background_work_gets_one_lane_of_a_card_that_is_never_idle_but_not_the_last() {
    let card = card();
    let upload = card.borrow_lane();
    let first = card.borrow_spare_lane().unwrap();
    drop(upload);
    thread::scope(|scope| {
        let second = scope.spawn(|| card.borrow_spare_lane().is_some());
        thread::sleep(Duration::from_millis(300));
        assert!(!second.is_finished() && card.free_lanes() == 1);
        drop(first);
        assert!(second.join().unwrap());
    });
}

#[test]
fn no_sink_is_called_on_the_thread_that_polls_the_upload() {
    let faulting = Settings { fault_after_batches: Some(0), ..settings(Mode::Gpu) };
    for settings in [settings(Mode::Cpu), settings(Mode::Gpu), faulting] {
        let engine = Bench::with(&settings, &Shim::default().opener()).engine;
        let calls = Arc::new(Mutex::new(Vec::<(String, ThreadId)>::new()));
        let log = calls.clone();
        let sink = Hooked(Arc::new(move |call| log.lock().push((call.to_owned(), thread::current().id()))));
        let after_a_rest = stream::once(async {
            while calls.lock().iter().all(|(call, _)| call != "rest") {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok::<_, Infallible>(Bytes::from("late"))
        });
        block_on(async {
            engine.upload(after_a_rest.boxed(), Arc::new(sink.clone())).await.unwrap();
            for size in [0, 4096, 100_000, 300_000] {
                upload(&engine, noise(1, size), &sink).await.unwrap();
            }
        });
        assert!(calls.lock().len() >= 11);
        assert!(calls.lock().iter().all(|(_, thread)| *thread != thread::current().id()));
    }
}

#[test]
fn a_write_that_panics_fails_its_upload_and_no_other() {
    for mode in [Mode::Gpu, Mode::Cpu] {
        let bench = Bench::new(&Settings { cpu_threads: 1, lanes: 1, ..settings(mode) });
        let sink = Hooked(Arc::new(|call| assert_ne!(call, "write", "a bug in the sink")));
        for size in [4096, 200_000].repeat(3) {
            assert_eq!(block_on(upload(&bench.engine, noise(1, size), &sink)), Err(UploadError::Refused));
        }
        bench.check(1, &[noise(1, 4096), noise(2, 200_000)]);
    }
}

#[test]
fn a_lane_that_panics_ends_the_process() {
    const IS_CHILD: &str = "QUERN_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        let (engine, sink) = (Bench::new(&settings(Mode::Gpu)).engine, Hooked(Arc::new(|_| panic!("a bug"))));
        return drop(block_on(upload(&engine, noise(1, 4096), &sink)));
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let ended = child.args(["a_lane_that_panics", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    assert!(!ended.status.success());
    assert!(String::from_utf8_lossy(&ended.stderr).contains("cannot go on without quern-lane-0-"));
}
