//! A card that stops answering, wherever that happens. A missing deadline leaves its test waiting for good.

use std::{sync::atomic::AtomicBool, thread, time::Instant};

use super::*;
use crate::card::telemetry::Telemetry;

/// Far more than the shim needs for the little that these tests give it.
const DEADLINE: Duration = Duration::from_secs(4);

fn impatient(mode: Mode) -> Settings {
    Settings { gpu_timeout: DEADLINE, ..settings(mode) }
}

/// While it is shut, no call to its shim returns.
#[derive(Clone, Default)]
struct Gate(Arc<AtomicBool>);

impl Gate {
    fn set_shut(&self, is_shut: bool) {
        self.0.store(is_shut, SeqCst);
    }

    fn shim(&self) -> Shim {
        let gate = self.clone();
        Shim { before_call: Arc::new(move || wait_until(|| !gate.0.load(SeqCst))), ..Shim::default() }
    }

    /// A shim that hangs in the call after it has launched `last`, once `is_armed`.
    fn shim_until(&self, last: Kernel, is_armed: &Arc<AtomicBool>) -> Arc<OpenDevice> {
        let (gate, is_armed) = (self.clone(), is_armed.clone());
        let after_launch =
            move |kernel, _| _ = gate.0.fetch_or(kernel == last && is_armed.load(SeqCst), SeqCst);
        Shim { after_launch: Arc::new(after_launch), ..self.shim() }.opener()
    }
}

fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        thread::sleep(Duration::from_millis(20));
    }
}

fn hanging_after(last: Kernel) -> (Bench, Gate) {
    let (gate, is_armed) = (Gate::default(), Arc::default());
    let bench = Bench::with(&impatient(Mode::Gpu), &gate.shim_until(last, &is_armed));
    is_armed.store(true, SeqCst);
    (bench, gate)
}

fn with_gate() -> (Bench, Gate) {
    let gate = Gate::default();
    (Bench::with(&impatient(Mode::Gpu), &gate.shim().opener()), gate)
}

fn assert_timed_out(bench: &Bench) {
    assert_eq!((bench.log.timeouts.load(SeqCst), bench.engine.fleet().has_gpu()), (1, false));
}

#[test]
fn uploads_outlast_a_hang_in_scan_or_pack_and_staging_stays_whole() {
    let (in_scan, gate) = with_gate();
    gate.set_shut(true);
    for bench in [in_scan, hanging_after(Kernel::SCREEN_CHUNKS).0] {
        let (_, total_bytes) = bench.engine.staging_bytes();
        bench.check(1, &Vec::from_iter((0..12).map(|seed| compressible(seed, 3 << (7 + seed)))));
        assert_timed_out(&bench);
        bench.check(2, &[noise(2, 200_000)]);
        assert_eq!(bench.engine.staging_bytes(), (0, total_bytes));
    }
}

#[test]
fn the_drill_hangs_the_card() {
    let bench = Bench::with(
        &Settings { hang_after_batches: Some(1), ..impatient(Mode::Gpu) },
        &Shim::default().opener(),
    );
    bench.check(1, &[noise(1, 9000)]);
    assert!(bench.engine.fleet().has_gpu());
    bench.check(2, &[noise(2, 9000)]);
    assert_timed_out(&bench);
}

#[test]
fn a_download_gets_other_memory_than_the_card_may_still_write() {
    let (bench, gate) = with_gate();
    let chunk = compressible(1, 20_000);
    let (mut buffer, places) = downloads::packed(&bench.engine, std::slice::from_ref(&chunk), |_| 0);
    let first_memory = buffer.lend(0..0).unwrap().as_ptr();
    gate.set_shut(true);
    assert!(!bench.engine.decoding(1 << 20, 0).on_gpu(&mut buffer, places));
    assert_timed_out(&bench);
    assert!(buffer.len() == 1 << 20 && buffer.as_ptr() != first_memory);

    // The card wakes, and makes its copy.
    gate.set_shut(false);
    thread::sleep(Duration::from_millis(200));
    assert!(buffer.iter().all(|&byte| byte == 0));
}

#[test]
fn a_scrub_outlasts_a_hang_in_pinning_or_in_its_batch() {
    let (in_pinning, gate) = with_gate();
    gate.set_shut(true);
    assert_eq!(scrub_sound_and_damaged(&in_pinning.engine), [true, false]);
    assert_timed_out(&in_pinning);

    let (bench, gate) = with_gate();
    let page = bench.engine.download_buffer(9000).unwrap();
    gate.set_shut(true);
    let body = Body { codec: Codec::Raw, size: 9000, payload: &page, base: &[] };
    assert_eq!(bench.engine.digest(&page, &[body]), [Some(ChunkId::of(&page))]);
    assert_timed_out(&bench);
    // The card wakes after the page is dropped, and must still find it mapped.
    drop((page, bench));
    gate.set_shut(false);
    thread::sleep(Duration::from_millis(200));
}

#[test]
fn a_repack_outlasts_a_hang_and_so_does_one_that_waits_for_its_lane() {
    let (bench, _gate) = hanging_after(Kernel::SKETCH_CHUNKS);
    let chunk = compressible(1, 20_000);
    let mut recoder = bench.engine.recoder();
    recoder.sketch(&[raw(&chunk)]);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| bench.engine.recoder().sketch(&[raw(&chunk)]));
        let frames = recoder.recode(&[raw(&chunk)], &[Order::whole(0)]);
        assert_eq!(frames, [CpuRecoder::recode_alone(&raw(&chunk), &Order::whole(0))]);
        assert_eq!(waiting.join().unwrap(), CpuRecoder::default().sketch(&[raw(&chunk)]));
    });
    assert_timed_out(&bench);
}

#[test]
fn filling_the_filter_outlasts_a_hang() {
    let (bench, gate) = with_gate();
    gate.set_shut(true);
    let ids = Vec::from_iter((0..20_000u32).map(|number| ChunkId::of(&number.to_le_bytes())));
    bench.engine.fill_filter([Ok::<_, Infallible>(ids)].into_iter()).unwrap();
    assert_timed_out(&bench);
}

#[test]
fn a_card_that_hangs_as_it_opens_or_in_its_self_test_is_left_out() {
    let (opening, testing) = (Gate::default(), Gate::default());
    opening.set_shut(true);
    for (open, gpu_timeout, expected) in [
        (opening.shim().opener(), Duration::from_millis(10), "open the card"),
        (testing.shim_until(Kernel::SCREEN_CHUNKS, &Arc::new(true.into())), DEADLINE, "run a batch"),
    ] {
        let bench = Bench::with(&Settings { gpu_timeout, ..settings(Mode::Auto) }, &open);
        assert!(
            matches!(bench.engine.gpu_trouble(), Some(Error::Timeout { action, .. }) if *action == expected)
        );
        bench.check(1, &[noise(1, 200_000)]);
    }
}

#[test]
fn dropping_the_engine_waits_for_a_hung_card_only_once() {
    let (bench, gate) = with_gate();
    let buffers = Vec::from_iter((0..20).map(|_| bench.engine.download_buffer(4096).unwrap()));
    gate.set_shut(true);
    let started = Instant::now();
    drop((buffers, bench));
    assert!((DEADLINE..5 * DEADLINE).contains(&started.elapsed()), "{:?}", started.elapsed());
}

#[test]
fn readings_that_hang_are_left_out_and_not_asked_for_again() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    static IS_HUNG: AtomicBool = AtomicBool::new(true);
    let (cards, telemetry) = ([card()], Telemetry::new(Duration::from_millis(200)).unwrap());
    let utilization = || {
        let statuses = telemetry.statuses(&cards, |status| {
            ASKED.fetch_add(1, SeqCst);
            wait_until(|| !IS_HUNG.load(SeqCst));
            status.utilization = Some(1.0);
        });
        statuses[0].utilization
    };
    assert_eq!([utilization(), utilization(), utilization()], [None; 3]);
    IS_HUNG.store(false, SeqCst);
    wait_until(|| utilization().is_some());
    assert!(ASKED.load(SeqCst) < 4);
}
