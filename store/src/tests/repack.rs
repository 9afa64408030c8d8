//! The bodies that a repack leaves, and how they are handed to a decoder.

use quern_proto::Sketch;

use super::*;

/// Six bits in each byte, which zstd shrinks and LZ4 does not.
fn entropy_coded(bytes: Vec<u8>) -> Vec<u8> {
    bytes.into_iter().map(|byte| byte % 64).collect()
}

#[test]
fn packed_reads_give_each_body_as_it_is_stored_with_its_base() {
    let (_folder, store) = fresh();
    let mut chunks = vec![
        entropy_coded(variant(1, 1)),
        entropy_coded(variant(1, 2)),
        variant(2, 1),
        variant(2, 2),
        entropy_coded(variant(1, 3))[..20_000].to_vec(),
    ];
    put(&store, named("old"), &chunks).unwrap();
    assert_eq!(repack(&store).unwrap().deltas_made, 3);
    chunks.push(chunk(1, 100).repeat(100));
    put(&store, named("new"), &chunks).unwrap();

    let (_, reader) = store.read_hold(&bucket("default"), &key("new")).unwrap().unwrap();
    let mut buffer = vec![0; reader.size() as usize];
    let packed = reader.read_packed(0, &mut buffer).unwrap();
    let decode = |codec: Codec, body: &[u8], base: &[u8], size: u32| {
        let mut chunk = vec![0; size as usize];
        codec.decode(body, base, &mut chunk).unwrap();
        chunk
    };
    let mut codecs = Vec::new();
    for (packed, chunk) in packed.iter().zip(&chunks) {
        let bases =
            Vec::from_iter(packed.bases.iter().flat_map(|it| decode(it.codec, &it.body, &[], it.size)));
        assert!(packed.is_valid() && packed.id == ChunkId::of(chunk));
        assert!(decode(packed.codec, &buffer[packed.body()], &bases, packed.size) == *chunk);
        codecs.push(packed.codec);
    }
    assert_eq!(codecs, [Codec::Zstd, Codec::Delta, Codec::Raw, Codec::Delta, Codec::Delta, Codec::Lz4]);
    assert!(std::sync::Arc::ptr_eq(&packed[1].bases[0], &packed[4].bases[0]));
    assert!(reader.read_packed(1, &mut buffer[1..]).is_none());
}

#[test]
fn a_chunk_that_shares_under_half_with_its_neighbour_stays_whole() {
    let (_folder, store) = fresh();
    let base = variant(1, 1);
    let keeping = |bytes: usize, from: usize| {
        [&base[from..][..bytes], &chunk(bytes as u64, base.len() - bytes)].concat()
    };
    let features = |chunk: &[u8]| Vec::from_iter(Sketch::of(chunk).features());
    let meets_base = |chunk: &Vec<u8>| features(chunk).iter().any(|it| features(&base).contains(it));
    let [most, some] =
        [16_000, 14_000].map(|bytes| (0..14).map(|at| keeping(bytes, at * 1000)).find(meets_base).unwrap());
    put(&store, named("one"), &[base.clone(), most, some]).unwrap();
    repack(&store).unwrap();
    let codecs = Vec::from_iter(slot_rows(&store).values().map(|row| (row.codec, row.is_base)));
    assert_eq!(codecs, [(Codec::Raw, true), (Codec::Delta, false), (Codec::Raw, false)]);
}

#[test]
fn a_chunk_that_spans_three_older_ones_has_all_for_bases_until_their_object_goes() {
    let (_folder, store) = fresh();
    let old = Vec::from_iter((1..=3).map(|seed| chunk(seed, 30_000)));
    let new = [old.concat()[15_000..75_000].to_vec()];
    put(&store, named("old"), &old).unwrap();
    put(&store, named("new"), &new).unwrap();
    repack(&store).unwrap();
    let rows = slot_rows(&store);
    let delta = rows.values().last().unwrap();
    assert!(delta.bases.iter().eq(rows.keys().take(3)) && delta.body_bytes < 100, "{delta:?}");
    assert_holds(&store, "new", &new);

    delete(&store, "old");
    collect(&store);
    assert_eq!(store.stats().stored_bytes, 60_000);
    assert_holds(&store, "new", &new);
}

/// Runs a round whose only page gets its recoder once `meanwhile` has returned.
fn repack_after(store: &Store, meanwhile: impl FnOnce() + Send) -> Repacked {
    let meanwhile = parking_lot::Mutex::new(Some(meanwhile));
    let recoder = || -> Box<dyn quern_proto::recode::Recoder> {
        meanwhile.lock().take().into_iter().for_each(|run| run());
        Box::new(CpuRecoder::default())
    };
    let crew = RepackCrew { threads: 1, page_bytes: 1 << 30, recoder: &recoder, goes_on: &|_| false };
    store.repack_round(&crew).unwrap().repacked
}

#[test]
fn writers_get_their_room_while_a_repack_waits_for_a_recoder() {
    let folder = TempDir::new().unwrap();
    let cache = crate::BucketPolicy { mode: Some(quern_proto::wire::BucketMode::Cache), max_size: None };
    let options =
        Options { max_disk: Some(8 << 20), buckets: [(bucket("default"), cache)].into(), ..options() };
    let store = Store::open(folder.path(), options).unwrap();
    put(&store, named("first"), &large(0)).unwrap();
    let (writer, (done, is_done)) = (store.clone(), mpsc::channel());
    repack_after(&store, move || {
        std::thread::spawn(move || {
            done.send(
                (1..40).try_for_each(|seed| put(&writer, named(&seed.to_string()), &large(seed)).map(drop)),
            )
        });
        is_done.recv_timeout(std::time::Duration::from_secs(120)).unwrap().unwrap();
    });
    assert_holds(&store, "39", &large(39));
}

#[test]
fn a_base_that_is_collected_during_a_round_gets_no_delta() {
    let (_folder, store) = fresh();
    put(&store, named("old"), &[variant(1, 1)]).unwrap();
    put(&store, named("new"), &[variant(1, 2)]).unwrap();
    let repacked = repack_after(&store, || {
        delete(&store, "old");
        collect(&store);
    });
    assert_eq!(repacked.deltas_made, 0);
    assert_holds(&store, "new", &[variant(1, 2)]);
}
