//! A repack's first look at a page, on a lane. The page is decoded, sketched and viewed, and stays on the card
//! while the store finds bases.

use std::{borrow::Cow, ops::Range, time::Instant};

use bytemuck::{Pod, Zeroable};
use quern_proto::{
    Sketch,
    cut::MAX_CHUNK_BYTES,
    lens::{
        Viewpoint,
        deflate::{Guide, Survey, max_view_bytes},
        floats::Elements,
        marks::{MAX_MARKS, Mark},
    },
    recode::{Content, Sight, Whole},
};

use super::{
    device::Kernel,
    lane::Lane,
    layout::{Extent, MAX_PAGE_CHUNKS, NONE, Piece},
    plan::{Hashed, Outcome, Plan},
    verdict,
};
use crate::{
    types::{error::Error, report::Observer},
    work::body::Body,
};

/// Alone, after their neighbours, and again where those had only a guess.
const VIEW_ROUNDS: usize = 3;

/// `SearchTask` in lens_search.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct SearchTask {
    bytes: Extent,
    width: u32,
    lead: u32,
    found: u32,
}

/// A page on the card.
pub(crate) struct Resident {
    /// Where each chunk lies, if the card decoded it to its id.
    pub(super) chunks: Vec<Option<Extent>>,
    pub(super) free: Range<usize>,
}

/// A chunk that may hold deflate.
struct Suspect<'a> {
    index: usize,
    bytes: Cow<'a, [u8]>,
    place: Extent,
    room: Extent,
    guide: Guide,
    survey: Survey,
}

type Seen = (Resident, Vec<Option<Sight>>);

/// `None` if the page is too large for the lane. There is no sight of what the card cannot decode to its id.
pub(crate) fn look(lane: &mut Lane, page: &[Whole], observer: &dyn Observer) -> Result<Option<Seen>, Error> {
    let (plan, hashed) =
        Plan::fitting(&lane.layout, Plan::all_of(&lane.layout), page.iter(), |plan, chunk| {
            // For its view, and for the guide that is sent with that.
            plan.reserved[0] += max_view_bytes(MAX_CHUNK_BYTES.min(chunk.size as usize)) + 512;
            load(plan, chunk)
        });
    if hashed.len() < page.len() || page.len() > MAX_PAGE_CHUNKS {
        return Ok(None);
    }
    let outcome = timed(observer, "decode", || plan.run(lane, Vec::new(), Vec::new()))?;
    let chunks =
        page.iter().zip(&hashed).map(|(chunk, hashed)| sound_place(&outcome, chunk, hashed.as_ref()));
    let resident = Resident { chunks: chunks.collect::<Result<_, _>>()?, free: plan.rest() };
    let mut sights = timed(observer, "sketch", || sketch(lane, &resident))?;

    let (mut suspects, mut to_mark, mut free) = (Vec::new(), Vec::new(), resident.free.clone());
    for (index, (chunk, place)) in page.iter().zip(&resident.chunks).enumerate() {
        let Some((place, bytes)) =
            place.filter(|_| chunk.may_need_lens()).and_then(|it| Some((it, chunk.decode()?)))
        else {
            continue;
        };
        if let Some(elements @ Elements { width, lead }) = Elements::detect(&bytes) {
            let task = SearchTask { bytes: place, width: width.into(), lead: lead.into(), found: 0 };
            to_mark.push((index, Content::Floats(elements), task));
        } else {
            let room = Extent { start: free.start as u32, size: max_view_bytes(bytes.len()) as u32 };
            free.start += room.size as usize;
            suspects.push(Suspect {
                index,
                bytes,
                place,
                room,
                guide: Guide::default(),
                survey: Survey::default(),
            });
        }
    }
    timed(observer, "view", || find_guides(lane, &mut suspects, free))?;
    for Suspect { index, place, room, guide, survey, .. } in suspects {
        if survey.is_worth_a_lens(place.size as usize) {
            let viewpoint = Viewpoint { chunk_bytes: place.size, view_bytes: survey.view_bytes, guide };
            let bytes = Extent { size: survey.view_bytes.min(room.size), ..room };
            to_mark.push((index, Content::Deflate(viewpoint), SearchTask { bytes, ..SearchTask::default() }));
        }
    }

    let tasks = Vec::from_iter(to_mark.iter().map(|&(.., task)| task));
    let counts = timed(observer, "sketch", || search(lane, Kernel::FIND_MARKS, &tasks))?;
    let found =
        bytemuck::cast_slice::<_, [[u64; 2]; MAX_MARKS]>(&lane.transfer[..16 * MAX_MARKS * counts.len()]);
    for (((index, content, _), count), marks) in to_mark.into_iter().zip(counts).zip(found) {
        let marks =
            marks.iter().take(count as usize).map(|&[key, offset]| Mark { key, offset: offset as u32 });
        if let Some(sight) = &mut sights[index] {
            (sight.content, sight.marks) = (content, marks.collect());
            sight.marks.sort();
        }
    }
    Ok(Some((resident, sights)))
}

pub(super) fn load<'a>(plan: &mut Plan<'a>, chunk: &Whole<'a>) -> Option<Hashed> {
    plan.whole(chunk.codec, chunk.body, chunk.size).map(|made| plan.hash(made))
}

/// Where the chunk lies, if the card has decoded it to its id.
pub(super) fn sound_place(
    outcome: &Outcome,
    chunk: &Whole,
    hashed: Option<&Hashed>,
) -> Result<Option<Extent>, Error> {
    let body = Body { codec: chunk.codec, size: chunk.size, payload: chunk.body, base: &[] };
    let is_sound = verdict::confirm(&outcome.of(hashed), chunk.id, chunk.size, || body.digest_on_cpu())?;
    Ok(hashed.filter(|_| is_sound).map(|hashed| hashed.made.bytes))
}

fn sketch(lane: &mut Lane, resident: &Resident) -> Result<Vec<Option<Sight>>, Error> {
    let places = resident.chunks.iter().map(|place| place.unwrap_or_default());
    let pieces =
        Vec::from_iter(places.map(|Extent { start, size }| Piece { start, size, ..Piece::default() }));
    let mut used = 0;
    let pieces_at = lane.order(&mut used, &pieces);
    let sketches_at = pieces_at + used as u64;
    let arguments = [lane.work.address, pieces_at, lane.common.gear_table.address, sketches_at];
    let sketching = Kernel::SKETCH_CHUNKS.launch(pieces.len(), &arguments);
    lane.stream.run([
        lane.send_orders(used),
        sketching,
        lane.fetch::<[u32; 8]>(sketches_at, pieces.len()),
    ])?;
    let sight =
        |minima| Sight { sketch: Sketch::from_minima(minima), content: Content::Other, marks: Vec::new() };
    Ok(resident
        .chunks
        .iter()
        .zip(lane.fetched(pieces.len()))
        .map(|(place, &it)| place.map(|_| sight(it)))
        .collect())
}

/// What the kernel found for each task.
fn search(lane: &mut Lane, kernel: Kernel, tasks: &[SearchTask]) -> Result<Vec<u32>, Error> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let mut used = 0;
    let tasks_at = lane.order(&mut used, tasks);
    let searching =
        kernel.launch(tasks.len(), &[lane.work.address, tasks_at, lane.transfer.device_address()]);
    lane.stream.run([lane.send_orders(used), searching, lane.fetch::<SearchTask>(tasks_at, tasks.len())])?;
    Ok(lane.fetched::<SearchTask>(tasks.len()).iter().map(|task| task.found).collect())
}

/// All chunks at once: each is first viewed from its own first block, which tells the next how it begins.
/// It leaves each with a guide, and with the view and survey of that.
fn find_guides(lane: &mut Lane, suspects: &mut [Suspect], free: Range<usize>) -> Result<(), Error> {
    let tasks =
        Vec::from_iter(suspects.iter().map(|it| SearchTask { bytes: it.place, ..SearchTask::default() }));
    let blocks = search(lane, Kernel::FIND_BLOCKS, &tasks)?;
    let alone =
        |at: usize| if blocks[at] == NONE { Guide::default() } else { Guide::at_block(blocks[at] as usize) };
    let (mut guides, mut surveys_alone) = (Vec::from_iter((0..suspects.len()).map(alone)), Vec::new());
    let mut follows = Vec::from_iter(
        (0..suspects.len()).map(|at| at > 0 && suspects[at - 1].index + 1 == suspects[at].index),
    );
    for round in 0..VIEW_ROUNDS {
        let stale =
            Vec::from_iter((0..suspects.len()).filter(|&at| round == 0 || guides[at] != suspects[at].guide));
        if stale.is_empty() {
            break;
        }
        let (plan, _) = Plan::fitting(&lane.layout, free.clone(), stale.iter(), |plan, &at| {
            plan.view(suspects[at].place, &guides[at], suspects[at].room)
        });
        for (&at, survey) in stale.iter().zip(plan.run(lane, Vec::new(), Vec::new())?.surveys) {
            (suspects[at].guide, suspects[at].survey) = (guides[at].clone(), survey);
        }
        if round == 0 {
            surveys_alone.extend(suspects.iter().map(|it| it.survey));
        }
        for at in 1..suspects.len() {
            // Under its neighbour's codes it has missed its own first block, so that was no neighbour.
            follows[at] &= suspects[at].survey.first_header <= blocks[at];
            let before = &suspects[at - 1];
            let survey = match surveys_alone[at - 1] {
                Survey { coded_bits: 0, .. } if before.guide.header != guides[at - 1].header => {
                    let last_header =
                        if guides[at - 1].header.is_empty() { Survey::NONE } else { Survey::UNCHANGED };
                    Survey { last_header, ..Survey::default() }
                }
                alone if before.guide.header != guides[at - 1].header => alone,
                _ => before.survey,
            };
            let guide = guides[at - 1].for_next(&survey, &before.bytes, &suspects[at].bytes);
            guides[at] = if follows[at] && guide.start.is_some() { guide } else { alone(at) };
        }
    }
    Ok(())
}

pub(super) fn timed<T>(observer: &dyn Observer, step: &'static str, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    observer.recode_step(step, started.elapsed());
    result
}
