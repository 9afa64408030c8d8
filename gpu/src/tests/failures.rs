//! Cards that are missing, fault or compute wrongly. Always under the shim, which can be made to.

use std::{mem::offset_of, sync::atomic::AtomicBool};

use super::*;
use crate::card::layout::Piece;

/// The marks that come before a block in its scratch.
const MARKS_BYTES: u64 = 144;

fn after(kernel: Kernel, argument: usize, offset: u64, is_armed: &Arc<AtomicBool>) -> Arc<OpenDevice> {
    let is_armed = is_armed.clone();
    tampered(move |launched, arguments| {
        if launched == kernel && is_armed.load(SeqCst) {
            shim::flip(arguments[argument] + offset, 4);
        }
    })
}

fn missing(cause: Error) -> Arc<OpenDevice> {
    Arc::new(move |_| Err(cause.clone()))
}

#[test]
fn without_a_card_auto_says_why_and_gpu_refuses_to_start() {
    let bench = Bench::with(&settings(Mode::Auto), &missing(Error::NoDriver));
    assert_eq!(bench.engine.gpu_trouble(), Some(&Error::NoDriver));
    bench.check(1, &[noise(1, 200_000)]);
    assert_eq!(
        Engine::start_with(&settings(Mode::Gpu), Arc::new(()), &missing(Error::NoCard)).err(),
        Some(Error::NoCard)
    );
}

#[test]
fn a_card_that_hashes_wrongly_fails_its_self_test() {
    let open = after(Kernel::HASH_PIECES, 1, offset_of!(Piece, hash) as u64, &Arc::new(true.into()));
    assert_eq!(
        Bench::with(&settings(Mode::Auto), &open).engine.gpu_trouble(),
        Some(&Error::Disagreement("cuts or ids"))
    );
}

#[test]
fn a_fault_in_mid_upload_loses_nothing() {
    for gpus in [vec![0], vec![0, 0]] {
        let settings = Settings { fault_after_batches: Some(1), gpus: gpus.clone(), ..settings(Mode::Gpu) };
        let bench = Bench::with(&settings, &Shim::default().opener());
        for round in 0.. {
            bench.check(
                round,
                &[
                    [noise(round, 100_000), vec![0; 5 << 20]].concat(),
                    compressible(round, 9000),
                    noise(round + 99, 300),
                ],
            );
            if bench.engine.cards()[0].is_retired {
                break;
            }
        }
        assert_eq!(*bench.log.retirements.lock(), [Retirement::Fault]);
        bench.check(7, &[compressible(777, 200_000)]);
        assert_eq!(bench.engine.fleet().has_gpu(), gpus.len() > 1);
    }
}

#[test]
fn a_wrong_result_retires_the_card_before_it_is_stored() {
    let spoilt = [
        // A shadowed batch catches a wrong id, or a block that was spoilt on its way to the host.
        (Kernel::HASH_PIECES, 1, offset_of!(Piece, hash) as u64, 1.0),
        (Kernel::CHECK_BLOCKS, 4, 1, 1.0),
        // The host catches impossible cuts, and the card's own check any change to a block or its marks.
        (Kernel::HASH_PIECES, 1, offset_of!(Piece, size) as u64, 0.0),
        (Kernel::PACK_CHUNKS, 1, MARKS_BYTES, 0.0),
        (Kernel::PACK_CHUNKS, 1, MARKS_BYTES + 3, 0.0),
        (Kernel::PACK_CHUNKS, 1, MARKS_BYTES + 900, 0.0),
        (Kernel::PACK_CHUNKS, 1, 20, 0.0),
    ];
    for (kernel, argument, offset, shadow_share) in spoilt {
        let is_armed = Arc::new(AtomicBool::new(false));
        let bench = Bench::with(
            &Settings { shadow_share, ..settings(Mode::Gpu) },
            &after(kernel, argument, offset, &is_armed),
        );
        is_armed.store(true, SeqCst);
        bench.check(1, &[include_bytes!("../../../LICENSE-APACHE")[200..8000].to_vec()]);
        assert_eq!(*bench.log.retirements.lock(), [Retirement::Disagreement], "{kernel:?} at {offset}");
    }
}

/// An engine whose card gets the first id of each batch wrong, from after its self-test.
fn with_wrong_ids() -> Bench {
    let is_armed = Arc::new(AtomicBool::new(false));
    let open = after(Kernel::HASH_PIECES, 1, offset_of!(Piece, hash) as u64, &is_armed);
    let bench = Bench::with(&settings(Mode::Gpu), &open);
    is_armed.store(true, SeqCst);
    bench
}

#[test]
fn a_scrub_takes_only_the_cpus_word_for_damage_and_retires_a_card_that_it_contradicts() {
    for (bench, retirements) in
        [(with_wrong_ids(), &[Retirement::Disagreement][..]), (Bench::new(&settings(Mode::Gpu)), &[])]
    {
        assert_eq!(scrub_sound_and_damaged(&bench.engine), [true, false]);
        assert_eq!(*bench.log.retirements.lock(), retirements);
    }
}

#[test]
fn a_card_that_the_cpu_contradicts_in_a_download_is_retired() {
    for turn in 0..3 {
        let bench = with_wrong_ids();
        let (mut buffer, places) = downloads::packed(&bench.engine, &[compressible(1, 20_000)], |_| turn);
        assert!(!bench.engine.decoding(1 << 20, 0).on_gpu(&mut buffer, places));
        assert_eq!(*bench.log.retirements.lock(), [Retirement::Disagreement]);
    }
}

#[test]
fn a_card_that_the_cpu_contradicts_in_a_repack_is_retired() {
    let (bench, chunk) = (with_wrong_ids(), noise(1, 9000));
    assert_eq!(bench.engine.recoder().sketch(&[raw(&chunk)]), CpuRecoder::default().sketch(&[raw(&chunk)]));
    assert_eq!(*bench.log.retirements.lock(), [Retirement::Disagreement]);
}
