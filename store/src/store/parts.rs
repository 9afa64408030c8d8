//! Opens the store's components, and hands each what it needs.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicU64},
};

use crate::{
    bodies::{Inboxes, Sealer, Shelves, Trays},
    db::{Db, Recovery, folder::Folder},
    ledger::{Ledger, buckets},
    pins::Pins,
    read::Readers,
    space::{Ballast, Room, Usage},
    types::{Error, Options, Result, Sizes, sync::Closing},
    upkeep::{
        collect::Collector, compact::Compactor, headroom::Headroom, janitor::Janitor, repack::Repacker,
        salvage::salvage,
    },
    upload::Uploads,
};

pub struct Parts {
    pub db: Arc<Db>,
    pub room: Arc<Room>,
    pub trays: Arc<Trays>,
    pub sealer: Arc<Sealer>,
    pub inboxes: Arc<Inboxes>,
    pub ledger: Arc<Ledger>,
    pub pins: Arc<Pins>,
    pub uploads: Uploads,
    pub readers: Arc<Readers>,
    pub collector: Arc<Collector>,
    pub compactor: Arc<Compactor>,
    pub janitor: Arc<Janitor>,
    pub repacker: Repacker,
    pub collections: AtomicU64,
    pub closing: Closing,
}

impl Parts {
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        let folder = Arc::new(Folder::open(dir, options.salvage)?);
        let sizes = Sizes::new(&options, folder.file_system_bytes()?);
        let ballast = Ballast::new(folder.clone(), sizes);
        ballast.give_up_if_needed();
        if options.salvage {
            salvage(&folder, sizes)?;
        }
        let recovery =
            if folder.free_bytes() >= sizes.log_bytes { Recovery::Flush } else { Recovery::KeepLog };
        let db = Db::open(folder.clone(), folder.db(), sizes, recovery)?;
        Self::join(Arc::new(db), ballast, options).map_err(Error::in_table)
    }

    fn join(db: Arc<Db>, ballast: Ballast, options: Options) -> Result<Self> {
        let (closing, usage, pins) = (Closing::default(), Usage::new(db.clone()), Arc::<Pins>::default());
        let room = Room::new(usage.clone(), ballast, closing.clone());
        let shelves = Shelves::open(usage.clone())?;
        let trays = Trays::open(shelves.clone(), room.clone())?;
        let (sealer, inboxes) = (Sealer::new(db.clone()), Inboxes::open(shelves.clone(), room.clone())?);
        let ledger = Ledger::open(room.clone(), inboxes.clone())?;
        buckets::configure(&ledger, options.buckets, &options.must_not_be_stores)?;
        let uploads =
            Uploads::open(ledger.clone(), pins.clone(), room.clone(), trays.clone(), sealer.clone())?;
        let readers = Readers::new(ledger.clone(), pins.clone(), closing.clone());

        let collector = Collector::new(
            ledger.clone(),
            room.clone(),
            shelves.clone(),
            trays.clone(),
            pins.clone(),
            closing.clone(),
        );
        let (compactor, uses) = (Compactor::new(room.clone()), readers.uses.clone());
        let headroom = Headroom::new(collector.clone(), compactor.clone(), inboxes.clone(), uses.clone());
        room.ballast.restore();
        usage.measure()?;
        Ok(Self {
            janitor: Janitor::new(collector.clone(), headroom, uses),
            repacker: Repacker::new(ledger.clone(), room.clone(), shelves, pins.clone(), closing.clone()),
            collections: AtomicU64::new(0),
            db,
            room,
            trays,
            sealer,
            inboxes,
            ledger,
            pins,
            uploads,
            readers,
            collector,
            compactor,
            closing,
        })
    }
}
