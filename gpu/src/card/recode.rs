//! A repack's new bodies, on a lane. The card views chunks and bases, finds matches and writes zstd frames. The
//! host puts each body together, and the card decodes and hashes that as it would for a download.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use quern_proto::{
    cut::MAX_CHUNK_BYTES,
    lens::Lens,
    recode::{Order, Whole},
};

use super::{
    device::Kernel,
    lane::Lane,
    layout::Extent,
    plan::{Hashed, Made, Plan},
    sight::{Resident, load, sound_place, timed},
    verdict,
};
use crate::types::{error::Error, report::Observer};

/// What a frame's headers and tables can add.
const FRAME_SLACK_BYTES: usize = 1024;
/// With a part, this is as far as a sequence's 20 bits reach.
const MAX_PREFIX_BYTES: u32 = (7 << 17) - 16;

/// `EncodeTask` in zstd_format.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct EncodeTask {
    part: Extent,
    base: Extent,
    base_table: u32,
    scratch: u32,
    room: u32,
    skips_matches: u32,
    frame_limit: u32,
    sequences: u32,
    sent: Extent,
}

/// What became of an order.
pub(crate) enum Recoded {
    Body(Vec<u8>),
    NoSmaller,
    /// The card could not decode the chunk or a base, or has no room for them.
    Declined,
}

/// An order's place in a plan.
struct Job {
    bases: Vec<Hashed>,
    prefix: Made,
    view_bytes: usize,
    tasks: Vec<EncodeTask>,
}

pub(crate) fn recode(
    lane: &mut Lane,
    resident: &Resident,
    page: &[Whole],
    orders: &[Order],
    observer: &dyn Observer,
) -> Result<Vec<Recoded>, Error> {
    let mut recoded = Vec::with_capacity(orders.len());
    while recoded.len() < orders.len() {
        let orders = &orders[recoded.len()..];
        let add = |plan: &mut _, order| plan_job(plan, order, resident.chunks[order.chunk]?);
        let (plan, mut jobs) = Plan::fitting(&lane.layout, resident.free.clone(), orders.iter(), add);
        if jobs.is_empty() {
            recoded.push(Recoded::Declined);
            continue;
        }
        if orders[..jobs.len()].iter().any(|order| order.lens.is_some() || !order.bases.is_empty()) {
            let outcome = timed(observer, "decode", || plan.run(lane, Vec::new(), Vec::new()))?;
            for (order, job) in orders.iter().zip(&mut jobs) {
                let bases = order.bases.iter().zip(job.iter().flat_map(|job| &job.bases));
                let places = bases.map(|(base, hashed)| sound_place(&outcome, base, Some(hashed)));
                if places.collect::<Result<Option<Vec<_>>, _>>()?.is_none() {
                    *job = None;
                }
            }
        }
        let tasks = Vec::from_iter(jobs.iter().flatten().flat_map(|job| &job.tasks).copied());
        let mut sent = encode(lane, &tasks, observer)?.into_iter();
        let mut bodies = Vec::with_capacity(jobs.len());
        for (order, job) in orders.iter().zip(&jobs) {
            let parts = sent.by_ref().take(job.as_ref().map_or(0, |job| job.tasks.len()));
            let parts = parts.map(|part| lane.transfer.get(part.start as usize..part.end() as usize));
            let parts = parts.collect::<Option<Vec<_>>>().ok_or(Error::Disagreement("a zstd frame"))?;
            let body = job.as_ref().and_then(|job| match &order.lens {
                Some(lens) => lens.body(job.view_bytes, &parts),
                None => Some(parts.concat()),
            });
            bodies.push(match body {
                Some(body) if body.len() < page[order.chunk].size as usize => Recoded::Body(body),
                Some(_) => Recoded::NoSmaller,
                None => Recoded::Declined,
            });
        }
        let made = orders.iter().zip(&jobs).zip(&bodies).filter_map(|((order, job), body)| match body {
            Recoded::Body(body) => Some((order, &page[order.chunk], job.as_ref()?.prefix.bytes, &body[..])),
            _ => None,
        });
        timed(observer, "check", || check(lane, plan.rest(), &Vec::from_iter(made)))?;
        recoded.extend(bodies);
    }
    Ok(recoded)
}

fn plan_job<'a>(plan: &mut Plan<'a>, order: &Order<'a>, chunk: Extent) -> Option<Job> {
    let bases = order.bases.iter().map(|base| load(plan, base)).collect::<Option<Vec<_>>>()?;
    let prefix = plan.prefix(order.lens.as_ref(), &Vec::from_iter(bases.iter().map(|it| it.made.clone())))?;
    (prefix.bytes.size <= MAX_PREFIX_BYTES).then_some(())?;
    let (view, base) = match order.lens {
        None => (chunk, prefix.bytes),
        Some(Lens::Tokens(_)) => (plan.view_apart(chunk, order.viewpoint?)?, prefix.bytes),
        Some(Lens::Floats { elements, shift }) => {
            (plan.split(elements, shift, chunk, &prefix), Extent::default())
        }
    };
    let view_bytes = view.size as usize;
    // With the scratch of its encoding, this is room enough to check any one body.
    plan.reserved[0] = 2 * MAX_CHUNK_BYTES;
    let parts = order
        .lens
        .as_ref()
        .map_or_else(|| Vec::from_iter(Some(0..view_bytes)), |it| it.parts(view_bytes).collect());
    let task = |part: &Range<usize>| {
        let room = (2 * part.len() + FRAME_SLACK_BYTES).next_multiple_of(16);
        plan.reserved[1] += size_of::<EncodeTask>() + size_of::<u32>();
        plan.reserved[2] += part.len() + 16;
        EncodeTask {
            part: view.part(part),
            base,
            base_table: plan.take_scratch(base.size as usize).start,
            scratch: plan.take_scratch(2 * room).start,
            room: room as u32,
            skips_matches: matches!(order.lens, Some(Lens::Floats { .. })).into(),
            frame_limit: order.lens.as_ref().map_or(part.len(), |_| Lens::frame_limit(part.len())) as u32,
            ..EncodeTask::default()
        }
    };
    Some(Job { tasks: parts.iter().map(task).collect(), bases, prefix, view_bytes })
}

/// Leaves each part in `transfer`, as a frame or as it is, and says where.
fn encode(lane: &mut Lane, tasks: &[EncodeTask], observer: &dyn Observer) -> Result<Vec<Extent>, Error> {
    let (memory, count, mut used) = (lane.work.address, tasks.len(), 0);
    let tasks_at = lane.order(&mut used, tasks);
    let sent_bytes_at = lane.order(&mut used, &[0u32]);
    let matching = [lane.send_orders(used), Kernel::FIND_SEQUENCES.launch(count, &[memory, tasks_at])];
    timed(observer, "match", || lane.stream.run(matching))?;
    let writing = Kernel::WRITE_FRAMES
        .launch(count, &[memory, tasks_at, sent_bytes_at, lane.transfer.device_address()]);
    timed(observer, "encode", || lane.stream.run([writing, lane.fetch::<EncodeTask>(tasks_at, count)]))?;
    Ok(lane.fetched::<EncodeTask>(count).iter().map(|task| task.sent).collect())
}

/// Each is an order, its chunk, its prefix and its new body.
fn check(
    lane: &mut Lane,
    free: Range<usize>,
    mut bodies: &[(&Order, &Whole, Extent, &[u8])],
) -> Result<(), Error> {
    while !bodies.is_empty() {
        let (plan, hashed) = Plan::fitting(
            &lane.layout,
            free.clone(),
            bodies.iter(),
            |plan, &(order, chunk, prefix, body)| {
                let (at, to) = (plan.send(body), plan.take_scratch(chunk.size as usize));
                plan.decode(order.codec(), body, at, &prefix.into(), to).map(|made| plan.hash(made))
            },
        );
        let outcome = plan.run(lane, Vec::new(), Vec::new())?;
        let checked = bodies.split_off(..hashed.len()).unwrap_or_default();
        let is_right = |((_, chunk, ..), hashed): (&(_, &Whole, _, _), &Option<Hashed>)| {
            verdict::is_chunk(&outcome.of(hashed.as_ref()), chunk.id, chunk.size)
        };
        if checked.is_empty() || !checked.iter().zip(&hashed).all(is_right) {
            return Err(Error::Disagreement("a new body"));
        }
    }
    Ok(())
}
