use fastrand::Rng;

use super::{
    deflate::{Walker, rebuild, view},
    samples::{self, Float},
    *,
};
use crate::cut;

/// Long runs take more seeds.
fn seeds(usual: u64) -> Range<u64> {
    0..usual * if std::env::var_os("QUERN_SOAK").is_some() { 100 } else { 1 }
}

/// Views the pieces in turn, and checks that each comes back. Returns the share of the bits that became tokens.
fn round_trip<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> f64 {
    let (mut walker, mut room, mut coded, mut all) = (Walker::default(), Vec::new(), 0, 0);
    for piece in pieces {
        let (_, survey) = walker.step(piece, &mut room);
        let mut rebuilt = vec![0xAA; piece.len()];
        assert!(rebuild(&room, &mut rebuilt).is_some() && rebuilt == piece);
        (coded, all) = (coded + survey.coded_bits, all + 8 * piece.len());
    }
    f64::from(coded) / all as f64
}

#[test]
fn every_level_and_strategy_becomes_tokens_wherever_it_is_cut_and_comes_back() {
    let text = samples::text(1, 0, 300_000);
    for (level, strategy) in (1..=9).flat_map(|level| (0..=4).map(move |strategy| (level, strategy))) {
        let gzip = samples::gzip_member(&samples::deflate(&text, level, strategy));
        let coded = round_trip(gzip.chunks(40_000 + 1001 * level as usize));
        assert!(coded > 0.98, "level {level}, strategy {strategy}: {coded}");
    }
    assert!(round_trip(cut::chunks(&samples::zip(1, 0, 1 << 20))) > 0.93);
}

#[test]
fn a_cut_at_any_byte_of_a_header_or_a_stored_block_loses_no_later_tokens() {
    let stored = [0, 3, 0, 0xFC, 0xFF, 1, 2, 3];
    let gzip =
        samples::gzip_member(&[&stored[..], &samples::deflate(&samples::text(1, 0, 30_000), 6, 0)].concat());
    let lost = (17..200).filter(|&at| round_trip([&gzip[..at], &gzip[at..]].into_iter()) < 0.98);
    assert_eq!(Vec::from_iter(lost), [0usize; 0]);
}

#[test]
fn a_stream_is_found_from_its_middle_and_none_is_found_in_noise() {
    assert!(round_trip(cut::chunks(&samples::gzip(1, 0, 2 << 20)[5000..])) > 0.9);
    assert_eq!(deflate::find_block(&cut::vector::bytes(), usize::MAX), None);
}

#[test]
fn strange_bytes_come_back_under_any_guide_and_a_damaged_view_is_only_wrong() {
    let (mut room, mut guide) = (Vec::new(), Guide::default());
    for seed in seeds(2000) {
        let (bytes, mut rng) = (samples::strange_archive(seed), Rng::with_seed(seed));
        round_trip(bytes.chunks(rng.usize(bytes.len().div_ceil(4)..=bytes.len())));
        let survey = view(&bytes, &guide, &mut room);
        let mut rebuilt = vec![0; bytes.len()];
        assert!(rebuild(&room, &mut rebuilt).is_some() && rebuilt == bytes, "seed {seed}");
        guide = guide.for_next(&survey, &bytes, &bytes);

        let at = rng.usize(..room.len());
        room[at] = rng.choice([0x7F, 0xFF, 0, 1, 2, 3]).unwrap();
        rebuild(&room[..rng.usize(at..=room.len())], &mut rebuilt);
    }
}

#[test]
fn floats_are_found_at_every_phase_and_come_back_against_any_base() {
    let mut rng = Rng::with_seed(1);
    for (float, width) in [(Float::Bf16, 2), (Float::Fp16, 2), (Float::Fp32, 4)] {
        let [base, tuned] = [0, 1].map(|version| samples::weights(float, 1, version, 20_000));
        for start in 17..21 {
            let chunk = &tuned[start..rng.usize(15_000..20_000)];
            let elements = Elements::detect(chunk).unwrap();
            assert_eq!(elements, Elements { width, lead: (start as u8 - 17) % width }, "{float:?}");
            let size = |base: &[u8], shift| {
                let (lens, mut decoded) = (Lens::Floats { elements, shift }, vec![0; chunk.len()]);
                let body = lens.encode(&elements.split(chunk, base, shift), base).unwrap();
                assert!(Codec::Floats.decode(&body, base, &mut decoded).is_ok() && decoded == chunk);
                body.len()
            };
            for shift in [i32::MIN, -9001, -1, 3, 19_999, i32::MAX] {
                size(&base, shift);
            }
            assert!(
                size(&base, start as i32) < size(&[], 0) && size(&[], 0) < chunk.len() * 15 / 16,
                "{float:?}"
            );
        }
    }
    for other in [
        &cut::vector::bytes()[..60_000],
        &samples::text(1, 0, 60_000),
        &samples::gzip(1, 0, 60_000),
        &[0; 9000],
    ] {
        assert_eq!(Elements::detect(other), None);
    }
}

#[test]
fn a_body_that_is_damaged_in_any_byte_is_refused_or_wrong_and_no_more() {
    let [base, chunk] = [0, 1].map(|version| samples::gzip(1, version, 9000));
    let mut room = Vec::new();
    let view_bytes = view(&base, &Guide::default(), &mut room).view_bytes;
    view(&chunk, &Guide::default(), &mut room);
    let tokens =
        Lens::Tokens(vec![Viewpoint { chunk_bytes: base.len() as u32, view_bytes, guide: Guide::default() }]);
    let elements = Elements { width: 4, lead: 1 };
    for (lens, view) in
        [(tokens, room), (Lens::Floats { elements, shift: 2 }, elements.split(&chunk, &base, 2))]
    {
        let (body, mut decoded) = (lens.encode(&view, &base).unwrap(), vec![0; chunk.len()]);
        assert!(lens.codec().decode(&body, &base, &mut decoded).is_ok() && decoded == chunk);
        for at in 0..body.len().min(300) {
            assert!(lens.codec().decode(&body[..at], &base, &mut decoded).is_err());
            for byte in [0, 1, 0x80, 0xFF] {
                let damaged = [&body[..at], &[byte], &body[at + 1..]].concat();
                let _either = lens.codec().decode(&damaged, &base, &mut decoded);
            }
        }
    }
}

/// Bases are viewed anew at each read, so any change to a view would make stored deltas unreadable.
#[test]
fn views_never_change() {
    let (mut hasher, mut room) = (blake3::Hasher::new(), Vec::new());
    let made_up = |seed| samples::gzip_member(&samples::made_up_stream(&mut Rng::with_seed(seed), 4000));
    for bytes in (0..200).map(made_up) {
        view(&bytes, &Guide::default(), &mut room);
        hasher.update(&room);
    }
    assert_eq!(hasher.finalize().to_hex()[..16], *"3e52060e5009e8df");
}
