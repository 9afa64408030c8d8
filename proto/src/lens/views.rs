//! The views of the bases that a thread has used last. A run of deltas shares its bases, and a view costs more
//! than all else in reading one.

use std::{cell::RefCell, collections::VecDeque};

use super::{Viewpoint, deflate};

const KEPT_VIEWS: usize = 4;

#[derive(Default)]
struct Kept {
    guide: deflate::Guide,
    chunk: Vec<u8>,
    view: Vec<u8>,
}

thread_local! {
    static KEPT: RefCell<VecDeque<Kept>> = RefCell::default();
}

/// The views of the chunks that lie end to end in `bases`, end to end. `None` if a size is not as stated.
pub fn of_bases(viewpoints: &[Viewpoint], mut bases: &[u8]) -> Option<Vec<u8>> {
    KEPT.with_borrow_mut(|kept| {
        let mut views = Vec::with_capacity(viewpoints.iter().map(|it| it.view_bytes as usize).sum());
        for Viewpoint { chunk_bytes, view_bytes, guide } in viewpoints {
            let chunk = bases.split_off(..*chunk_bytes as usize)?;
            let found = kept.iter().position(|it| it.guide == *guide && it.chunk == chunk);
            let entry = found.and_then(|index| kept.remove(index)).unwrap_or_else(|| {
                let mut entry =
                    (kept.len() == KEPT_VIEWS).then(|| kept.pop_front()).flatten().unwrap_or_default();
                entry.guide.clone_from(guide);
                chunk.clone_into(&mut entry.chunk);
                deflate::view(chunk, guide, &mut entry.view);
                entry
            });
            (entry.view.len() == *view_bytes as usize).then_some(())?;
            views.extend_from_slice(&entry.view);
            kept.push_back(entry);
        }
        bases.is_empty().then_some(views)
    })
}
