//! The kernels of the lenses, against the CPU's.

use fastrand::Rng;
use quern_proto::{
    PackedBase, PackedChunk,
    lens::{
        Lens, Viewpoint,
        deflate::{self, Guide},
        marks,
        samples::{self, Float},
    },
    recode::{Content, Sight},
};

use super::*;
use crate::card::{
    recode::{self, Recoded},
    sight,
};

fn viewpoint(chunk: &[u8], guide: Guide) -> Viewpoint {
    let view_bytes = deflate::view(chunk, &guide, &mut Vec::new()).view_bytes;
    Viewpoint { chunk_bytes: chunk.len() as u32, view_bytes, guide }
}

/// The card's bodies, each of which the CPU must decode, and then the size of the CPU's own.
fn recode(card: &Card, page: &[Whole], orders: &[Order]) -> (Vec<Option<Vec<u8>>>, usize) {
    let mut lane = card.borrow_lane().unwrap();
    let (resident, _) = sight::look(&mut lane, page, &()).unwrap().unwrap();
    let check = |(order, recoded): (&Order, Recoded)| {
        assert!(!matches!(recoded, Recoded::Declined));
        let Recoded::Body(body) = recoded else { return None };
        let (bases, chunk) =
            (Vec::from_iter(order.bases.iter().flat_map(|it| it.body).copied()), page[order.chunk].body);
        let mut decoded = vec![0; chunk.len()];
        assert!(
            order.codec().decode(&body, &bases, &mut decoded).is_ok() && decoded == chunk,
            "chunk {}",
            order.chunk
        );
        Some(body)
    };
    let bodies = orders
        .iter()
        .zip(recode::recode(&mut lane, &resident, page, orders, &()).unwrap())
        .map(check)
        .collect();
    (
        bodies,
        orders.iter().filter_map(|it| CpuRecoder::recode_alone(&page[it.chunk], it)).map(|it| it.len()).sum(),
    )
}

/// Whether the card finds the body to be the chunk. It must then give the chunk back.
fn download(engine: &Engine, chunk: &Whole, order: &Order, body: &[u8]) -> bool {
    let mut buffer = engine.download_buffer(1 << 18).unwrap();
    buffer[3..][..body.len()].copy_from_slice(body);
    let bases = order
        .bases
        .iter()
        .map(|it| Arc::new(PackedBase { size: it.size, codec: it.codec, body: it.body.into() }));
    let (codec, body_bytes, bases) = (order.codec(), body.len() as u32, bases.collect());
    let packed = PackedChunk { id: chunk.id, offset: 3, size: chunk.size, codec, body_bytes, bases };
    let is_sound = engine.decoding(1 << 20, 0).on_gpu(&mut buffer, vec![packed]);
    assert!(!is_sound || buffer[3..].starts_with(chunk.body));
    is_sound
}

fn look(card: &Card, page: &[Whole]) -> Vec<Sight> {
    let (_, sights) = sight::look(&mut card.borrow_lane().unwrap(), page, &()).unwrap().unwrap();
    sights.into_iter().map(Option::unwrap).collect()
}

#[test]
fn the_card_sees_archives_and_weights_as_the_cpu_does() {
    let (gzip, card) = (samples::gzip(1, 0, 600_000), card());
    let weights = [Float::Bf16, Float::Fp16, Float::Fp32].map(|float| samples::weights(float, 1, 0, 90_001));
    // Small pieces lie inside one block, and a stream that is entered in its middle must be searched for.
    let others = [samples::zip(1, 0, 300_000), gzip[9000..].to_vec(), noise(1, 70_000)];
    let pieces =
        gzip.chunks(9001).chain(weights.iter().chain(&others).flat_map(|bytes| bytes.chunks(50_001)));
    let page = Vec::from_iter(pieces.map(raw));
    let (ours, theirs) = (look(&card, &page), CpuRecoder::default().sketch(&page));
    let kinds = |is_kind: fn(&Content) -> bool| ours.iter().filter(|sight| is_kind(&sight.content)).count();
    let found = [kinds(|it| matches!(it, Content::Deflate(_))), kinds(|it| matches!(it, Content::Floats(_)))];
    assert_eq!(found, [page.len() - 8, 6]);
    // Two guides may give one view, so it is the marks that must agree.
    for (index, (ours, theirs)) in ours.iter().zip(theirs.iter().flatten()).enumerate() {
        assert_eq!((ours.sketch, &ours.marks), (theirs.sketch, &theirs.marks), "chunk {index}");
    }
    for (sight, chunk) in ours.iter().zip(&page) {
        if let Content::Deflate(Viewpoint { view_bytes, guide, .. }) = &sight.content {
            let mut view = Vec::new();
            assert_eq!(deflate::view(chunk.body, guide, &mut view).view_bytes, *view_bytes);
            assert_eq!(marks::of_view(&view), sight.marks);
        }
    }
}

#[test]
fn deltas_through_each_lens_are_about_the_cpus_size_and_download_on_the_card() {
    let (card, engine) = (card(), Bench::new(&settings(Mode::Gpu)).engine);
    let floats = |float| [0, 1].map(|version| samples::weights(float, 1, version, 200_001));
    let archives = [samples::gzip, samples::zip].map(|make| [0, 1].map(|version| make(1, version, 400_000)));
    for [old, new] in archives.into_iter().chain([Float::Bf16, Float::Fp32].map(floats)) {
        let (bases, page) = (
            Vec::from_iter(old.chunks(old.len() / 3 + 1).map(raw)),
            Vec::from_iter(new.chunks(131_072).map(raw)),
        );
        let viewpoints = look(&card, &bases).into_iter().filter_map(|sight| match sight.content {
            Content::Deflate(viewpoint) => Some(viewpoint),
            _ => None,
        });
        let (tokens, sights) = (Lens::Tokens(viewpoints.collect()), look(&card, &page));
        let mut orders = Vec::new();
        for (chunk, sight) in sights.iter().enumerate() {
            let delta = Order { bases: bases.clone(), ..Order::whole(chunk) };
            match &sight.content {
                Content::Deflate(own) => {
                    orders.push(Order { lens: Some(tokens.clone()), viewpoint: Some(own), ..delta })
                }
                &Content::Floats(elements) => {
                    let lens = Some(Lens::Floats { elements, shift: 131_072 * chunk as i32 });
                    orders.extend([
                        Order { lens: lens.clone(), ..delta },
                        Order { lens, ..Order::whole(chunk) },
                    ]);
                }
                Content::Other => panic!("chunk {chunk} needs no lens"),
            }
        }
        let (bodies, theirs) = recode(&card, &page, &orders);
        let ours: usize = bodies.iter().map(|body| body.as_ref().unwrap().len()).sum();
        assert!(ours * 100 < theirs * 115, "{ours} against {theirs}");
        for (order, body) in orders.iter().zip(bodies.into_iter().flatten()) {
            let chunk = &page[order.chunk];
            assert!(download(&engine, chunk, order, &body));
            assert!(download(&engine, chunk, order, &CpuRecoder::recode_alone(chunk, order).unwrap()));
        }
    }
}

/// A chunk is its own base here, so the CPU decodes its delta only if its view is the card's in every byte.
#[test]
fn views_of_strange_bytes_under_any_guide_are_the_cpus_and_damaged_deltas_are_refused() {
    let (card, engine, mut guide) = (card(), Bench::new(&settings(Mode::Gpu)).engine, Guide::default());
    let rounds = if std::env::var_os("QUERN_SOAK").is_some() { 100 } else { 1 };
    let mut refused = 0;
    for round in 0..rounds {
        let chunks = Vec::from_iter((0..100).map(|index| samples::strange_archive(100 * round + index + 5)));
        let page = Vec::from_iter(chunks.iter().map(|chunk| raw(chunk)));
        let viewpoints = Vec::from_iter(chunks.iter().enumerate().map(|(index, chunk)| {
            let survey = deflate::view(chunk, &guide, &mut Vec::new());
            guide = guide.for_next(&survey, chunk, chunk);
            viewpoint(chunk, if index % 3 == 0 { guide.clone() } else { Guide::default() })
        }));
        let order = |(chunk, own): (usize, _)| Order {
            chunk,
            bases: vec![page[chunk]],
            lens: Some(Lens::Tokens(vec![Viewpoint::clone(own)])),
            viewpoint: Some(own),
        };
        let (orders, mut rng) =
            (Vec::from_iter(viewpoints.iter().enumerate().map(order)), Rng::with_seed(round));
        let (bodies, _) = recode(&card, &page, &orders);
        assert!(bodies.iter().flatten().count() > 50);
        for (order, mut body) in orders.iter().zip(bodies).filter_map(|(order, body)| Some((order, body?))) {
            let (chunk, at) = (&page[order.chunk], rng.usize(..body.len()));
            body[at] ^= 1 << rng.u8(..8);
            download(&engine, chunk, order, &body);

            // A damaged view, stored as it is.
            let (mut view, lens) = (Vec::new(), order.lens.as_ref().unwrap());
            deflate::view(chunk.body, &order.viewpoint.unwrap().guide, &mut view);
            view.truncate(chunk.body.len() / 2 + 1);
            let at = rng.usize(..view.len());
            view[at] = rng.choice([0x7F, 0xFF, 0, 1, 2, 3]).unwrap();
            refused += u64::from(!download(&engine, chunk, order, &lens.body(view.len(), &[&view]).unwrap()));
        }
    }
    assert!(refused > 45 * rounds);
    assert!(engine.fleet().has_gpu(), "damage is not the card's fault");
}
