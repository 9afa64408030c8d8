//! Where the savings come from, and how much disk is left.

use maud::{Markup, html};
use quern_store::Store;

use super::{
    breakdown::Breakdown,
    chart::{bar, key},
    units::{counted, percent, share, size},
};

pub fn section(store: &Store) -> Markup {
    let (stats, available_bytes) = (store.stats(), store.available_bytes());
    let breakdown = Breakdown::from(&stats);
    let parts = [
        ("stored", "Stored", breakdown.in_use_bytes),
        ("deltas", "Saved by deltas", breakdown.saved_by_deltas_bytes),
        ("compression", "Saved by compression", breakdown.saved_by_compression_bytes),
        ("deduplication", "Saved by deduplication", breakdown.saved_by_deduplication_bytes),
    ];
    let lenses = [
        ("Of the savings, inside gzip and zip", stats.saved_by_deflate_lens_bytes),
        ("Of the savings, in model weights", stats.saved_by_float_lens_bytes),
    ];
    let whole_bytes = stats.logical_bytes;
    let reduction = share(whole_bytes, breakdown.in_use_bytes);
    html! {
        section #space {
            h2 { "Space" }
            p.quiet { (size(stats.logical_bytes)) " in " (counted(stats.objects, "object")) "." }
            dl.figures {
                div {
                    dt { "Reduction" }
                    dd { @if breakdown.in_use_bytes == 0 { "–" } @else { (format!("{reduction:.1}×")) } }
                }
                div { dt { "On disk" } dd { (size(stats.disk_bytes)) } }
                div { dt { "Room left" } dd { (size(available_bytes)) } }
            }
            (bar(&parts.map(|(class, _, bytes)| (class, share(bytes, whole_bytes)))))
            table {
                @for (class, name, bytes) in parts {
                    tr {
                        th { (key(class, name)) } td { (size(bytes)) } td { (percent(share(bytes, whole_bytes))) }
                    }
                }
                @for (name, bytes) in lenses.into_iter().filter(|&(_, bytes)| bytes > 0) {
                    tr.quiet { th { (name) } td { (size(bytes)) } td { (percent(share(bytes, whole_bytes))) } }
                }
                tr.quiet { th { "Awaiting collection" } td { (size(breakdown.awaiting_collection_bytes)) } td {} }
            }
        }
    }
}
