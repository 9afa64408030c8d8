//! Body files while they are written, after a crash, and as RocksDB itself reads them.

use super::*;
use crate::{Error, db::Family};

fn format_of(folder: &Path) -> String {
    fs::read_to_string(folder.join("FORMAT")).unwrap().lines().next().unwrap().to_owned()
}

/// Three objects in one tray, which is returned too.
fn crashed() -> (TempDir, PathBuf) {
    let (_folder, store) = fresh();
    (0..3).for_each(|seed| drop(put(&store, named(&seed.to_string()), &large(seed)).unwrap()));
    let image = crash_image(&store);
    let [tray] = &files(image.path(), ".tray")[..] else { panic!("they share no tray") };
    let tray = tray.strip_prefix(image.path()).unwrap().to_owned();
    (image, tray)
}

#[test]
fn rocksdb_finds_every_body_of_a_shelved_file_by_its_key() {
    let (folder, store) = fresh();
    // Their lengths take one, two and three bytes, and the index needs several restart points.
    let chunks =
        Vec::from_iter((0..100).map(|seed| chunk(seed, [1, 127, 128, 16_384, 131_072][seed as usize % 5])));
    put(&store, named("a"), &chunks).unwrap();
    assert_eq!(files(folder.path(), ".tray").len(), 1);
    assert_holds(&store, "a", &chunks);
    drop(store);

    assert_eq!(files(folder.path(), ".tray"), [] as [PathBuf; 0]);
    let store = open(folder.path());
    assert_holds(&store, "a", &chunks);
    for row in slot_rows(&store).values() {
        let shelf = Family::Shelf(row.position.file().shelf());
        assert!(row.offset.is_some());
        assert_eq!(store.parts.db.lend(shelf, &row.position.key(), ChunkId::of), Ok(Some(row.id)));
    }
}

#[test]
fn whatever_follows_the_synced_bodies_a_tray_is_shelved_whole_after_a_crash() {
    let (image, tray) = crashed();
    let bytes = fs::read(image.path().join(&tray)).unwrap();
    for tail in [&[][..], &[0; 70_000], &bytes[..10], &bytes[..40_000], &[0xff; 30]] {
        let folder = copy_of(image.path());
        fs::write(folder.path().join(&tray), [&bytes, tail].concat()).unwrap();
        let store = open(folder.path());
        assert_holds(&store, "2", &large(2));
        eventually(|| !folder.path().join(&tray).exists());
        delete(&store, "0");
        assert!(collect(&store).bytes_moved > 0);
        (1..3).for_each(|seed| assert_holds(&store, &seed.to_string(), &large(seed)));
        assert_eq!(scrub(&store), []);
    }
}

#[test]
fn damage_in_a_tray_costs_only_the_body_that_it_is_in() {
    let (image, tray) = crashed();
    // In the first block's lengths, key, body and checksum.
    for offset in [0, 3, 10, 1000, 21 + (32 << 10) + 12] {
        let folder = copy_of(image.path());
        flip(&folder.path().join(&tray), offset, 0x10);
        let store = open(folder.path());
        eventually(|| !folder.path().join(&tray).exists());
        assert!(matches!(get(&store, "0"), Err(Error::Damaged(_))), "{offset}");
        assert_eq!(put(&store, named("0"), &large(0)).unwrap().new_bytes, 32 << 10);
        (0..3).for_each(|seed| assert_holds(&store, &seed.to_string(), &large(seed)));
    }
}

#[test]
fn a_file_that_a_crash_left_under_both_names_loses_only_the_trays() {
    let (folder, store) = fresh();
    put(&store, named("a"), &large(1)).unwrap();
    let tray = files(folder.path(), ".tray").pop().unwrap();
    drop(store);
    let (shelved, _) = find_on_disk(folder.path(), &large(1)[0]);
    let size = shelved.metadata().unwrap().len();
    fs::hard_link(&shelved, &tray).unwrap();

    let store = open(folder.path());
    eventually(|| !tray.exists());
    assert_eq!(shelved.metadata().unwrap().len(), size);
    assert_holds(&store, "a", &large(1));
}

#[test]
fn salvage_keeps_what_is_in_trays() {
    let (image, _) = crashed();
    let store = Store::open(image.path(), Options { salvage: true, ..options() }).unwrap();
    assert_eq!((store.health().damaged_chunks, scrub(&store)), (0, vec![]));
    assert_holds(&store, "1", &large(1));
}

#[test]
fn a_store_keeps_format_1_until_it_needs_2() {
    let (folder, store) = fresh();
    drop(store);
    let path = folder.path().join("FORMAT");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("store 2", "store 1")).unwrap();

    let store = open(folder.path());
    put(&store, named("small"), &small(1)).unwrap();
    collect(&store);
    assert_eq!([format_of(folder.path()), format_of(crash_image(&store).path())], ["quern-store 1"; 2]);
    assert!(slot_rows(&store).values().all(|row| row.offset.is_none()));

    let upload = store.upload().unwrap();
    send(&upload, &large(1)).unwrap();
    assert_eq!([format_of(folder.path()), format_of(crash_image(&store).path())], ["quern-store 2"; 2]);
    assert_holds(&store, "small", &small(1));
}

/// A collection that a full disk has cut short asks again for files that it has dropped already.
#[test]
fn dropping_a_file_again_spares_the_next_one() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path(), options()).unwrap();
    let shelves = &store.parts.collector.shelves;
    let [first, middle, last] = [1, 2, 3].map(|seed| {
        let (ticket, mut writer) = shelves.new_file().unwrap();
        writer.append(&[seed]).and_then(|_| shelves.shelve(&mut writer)).unwrap();
        ticket.number
    });
    shelves.drop_files(&[first]).unwrap();
    shelves.drop_files(&[first, last]).unwrap();
    assert_eq!(shelves.numbers_of_files(), [middle].into());
}

/// One object in a shelved file whose footer is damaged. Returns that file too.
fn with_a_damaged_footer() -> (TempDir, PathBuf) {
    let (folder, store) = fresh();
    put(&store, named("a"), &large(1)).unwrap();
    drop(store);
    let (file, _) = find_on_disk(folder.path(), &large(1)[0]);
    flip(&file, file.metadata().unwrap().len() - 1, 1);
    (folder, file)
}

#[test]
fn salvage_keeps_the_bodies_of_a_file_whose_footer_is_damaged() {
    let (folder, _) = with_a_damaged_footer();
    let tables = open(folder.path()).parts.db.live_files().unwrap();
    let index = tables.iter().find(|file| file.column.name() == "index").unwrap();
    flip(&folder.path().join("db").join(&index.name), 1, 0xff);
    let store = Store::open(folder.path(), Options { salvage: true, ..options() }).unwrap();
    assert_eq!(store.health().damaged_chunks, 0);
    eventually(|| files(folder.path(), ".tray").is_empty());
    assert_holds(&store, "a", &large(1));
}

#[test]
fn a_collection_rewrites_the_file_that_a_backups_check_has_found_damaged() {
    let ((folder, file), backup) = (with_a_damaged_footer(), TempDir::new().unwrap());
    let store = open(folder.path());
    assert!(store.update_backup(backup.path(), &|_| {}).is_err());
    collect(&store);
    assert!(!file.exists());
    store.update_backup(backup.path(), &|_| {}).unwrap();
    assert_holds(&open(backup.path()), "a", &large(1));
}

#[test]
fn a_tray_beside_a_damaged_file_neither_grows_nor_stops_a_collection() {
    let (folder, store) = fresh();
    // The upload keeps its tray, so the next one is shelved first.
    let held = store.upload().unwrap();
    send(&held, &large(0)).unwrap();
    put(&store, named("later"), &large(1)).unwrap();
    store.parts.trays.empty().unwrap();
    commit(held, &large(0), named("earlier")).unwrap();
    store.parts.db.flush().unwrap();
    let image = crash_image(&store);
    drop((store, folder));
    let (file, _) = find_on_disk(image.path(), &large(1)[0]);
    flip(&file, file.metadata().unwrap().len() - 1, 1);

    let store = open(image.path());
    let sizes = [0; 4].map(|_| {
        collect(&store);
        find_on_disk(image.path(), &large(0)[0]).0.metadata().unwrap().len()
    });
    assert_eq!(sizes[2], sizes[3]);
    assert_holds(&store, "earlier", &large(0));
}
