//! The engine's part in a repack: it lends recoders, which use a spare lane if there is a GPU.
//! The CPU has the last word on whatever a card declines, and takes over from one that fails.

use std::slice;

use quern_proto::{
    ChunkId, Sketch,
    cut::MAX_CHUNK_BYTES,
    lens::{deflate, marks},
    recode::{Content, CpuRecoder, Order, Recoder, Sight, Whole},
};

use crate::{
    card::{
        handle::BorrowedLane,
        recode::{self, Recoded},
        sight::{self, Resident},
    },
    schedule::fleet::Fleet,
    types::{
        error::Error,
        report::{Observer, Path},
    },
};

/// Small enough to stay near the core between its stages.
const CPU_PAGE_BYTES: usize = 2 << 20;
/// Threads that read and write pages while the others have the lanes.
const THREADS_BESIDE_LANES: usize = 5;
/// The card checks every body. The CPU decodes one in so many again, as a check on that check.
const BODIES_PER_AUDIT: usize = 32;

pub(super) fn pace(fleet: &Fleet, cpu_threads: usize) -> (usize, usize) {
    let lanes = fleet.live_lanes();
    match fleet.live_cards().map(|card| card.layout.page_bytes()).min().filter(|_| lanes > 0) {
        Some(page_bytes) => (lanes + THREADS_BESIDE_LANES.min(lanes), page_bytes - MAX_CHUNK_BYTES),
        None => (cpu_threads, CPU_PAGE_BYTES),
    }
}

pub(super) fn recoder<'a>(fleet: &'a Fleet, observer: &'a dyn Observer) -> Box<dyn Recoder + 'a> {
    Box::new(Lent {
        fleet,
        observer,
        lane: fleet.borrow_spare_lane(),
        resident: None,
        cpu: CpuRecoder::default(),
    })
}

struct Lent<'a> {
    fleet: &'a Fleet,
    observer: &'a dyn Observer,
    lane: Option<BorrowedLane<'a>>,
    /// `None` if the page is with `cpu`.
    resident: Option<Resident>,
    cpu: CpuRecoder,
}

impl Lent<'_> {
    fn retire(&mut self, cause: &Error) {
        self.lane.take().into_iter().for_each(|lane| self.fleet.retire(lane.card, cause));
    }

    fn count(&self, path: Path, page: &[Whole], orders: &[Order]) {
        self.observer.recode(path, orders.iter().map(|order| u64::from(page[order.chunk].size)).sum());
    }
}

impl Recoder for Lent<'_> {
    fn sketch(&mut self, page: &[Whole]) -> Vec<Option<Sight>> {
        self.resident = None;
        if let Some(lane) = &mut self.lane {
            match sight::look(lane, page, self.observer) {
                Ok(Some((resident, sights))) if audit_sight(page, &sights) => {
                    self.resident = Some(resident);
                    let or_on_cpu = |(sight, chunk): (Option<_>, &Whole)| {
                        sight.or_else(|| self.cpu.sketch(&[*chunk]).pop()?)
                    };
                    return sights.into_iter().zip(page).map(or_on_cpu).collect();
                }
                Ok(Some(_)) => self.retire(&Error::Disagreement("a sketch")),
                Ok(None) => {}
                Err(cause) => self.retire(&cause),
            }
        }
        self.cpu.sketch(page)
    }

    fn recode(&mut self, page: &[Whole], orders: &[Order]) -> Vec<Option<Vec<u8>>> {
        if let (Some(lane), Some(resident)) = (&mut self.lane, &self.resident) {
            let recoded = recode::recode(lane, resident, page, orders, self.observer);
            match recoded.and_then(|recoded| audit_bodies(page, orders, &recoded).map(|()| recoded)) {
                Ok(recoded) => {
                    let finish = |(recoded, order): (Recoded, &Order)| {
                        let is_declined = matches!(recoded, Recoded::Declined);
                        self.count(
                            if is_declined { Path::Cpu } else { Path::Gpu },
                            page,
                            slice::from_ref(order),
                        );
                        match recoded {
                            Recoded::Body(body) => Some(body),
                            Recoded::NoSmaller => None,
                            Recoded::Declined => CpuRecoder::recode_alone(&page[order.chunk], order),
                        }
                    };
                    return recoded.into_iter().zip(orders).map(finish).collect();
                }
                Err(cause) => self.retire(&cause),
            }
            self.resident = None;
            self.cpu.sketch(page);
        }
        self.count(Path::Cpu, page, orders);
        self.cpu.recode(page, orders)
    }
}

/// The CPU looks at a page's first chunk too.
fn audit_sight(page: &[Whole], sights: &[Option<Sight>]) -> bool {
    let ([chunk, ..], [Some(sight), ..]) = (page, sights) else { return true };
    let Some(chunk) = chunk.decode() else { return false };
    let marks = match &sight.content {
        Content::Other => Vec::new(),
        Content::Floats(elements) => marks::of_floats(&chunk, *elements),
        Content::Deflate(viewpoint) => {
            let mut view = Vec::new();
            if deflate::view(&chunk, &viewpoint.guide, &mut view).view_bytes != viewpoint.view_bytes {
                return false;
            }
            marks::of_view(&view)
        }
    };
    sight.sketch == Sketch::of(&chunk) && (marks == sight.marks || marks.len() == marks::MAX_MARKS)
}

fn audit_bodies(page: &[Whole], orders: &[Order], recoded: &[Recoded]) -> Result<(), Error> {
    let is_right = |(order, recoded): (&Order, &Recoded)| {
        let (Recoded::Body(body), chunk) = (recoded, &page[order.chunk]) else { return true };
        let bases = order.bases.iter().map(Whole::decode).collect::<Option<Vec<_>>>();
        let mut decoded = vec![0; chunk.size as usize];
        bases.is_some_and(|bases| order.codec().decode(body, &bases.concat(), &mut decoded).is_ok())
            && ChunkId::of(&decoded) == chunk.id
    };
    let is_sound = orders.iter().zip(recoded).step_by(BODIES_PER_AUDIT).all(is_right);
    if is_sound { Ok(()) } else { Err(Error::Disagreement("a new body")) }
}
