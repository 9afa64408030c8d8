//! `quern stats`: how much the store holds, and in how little space.

use std::process::ExitCode;

use super::{
    remote::Common,
    terminal::{self, size},
};
use crate::status::breakdown::Breakdown;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
}

pub fn run(Args { common }: Args) -> anyhow::Result<ExitCode> {
    let stats = common.remote.run(async { Ok(common.remote.client()?.stats().await?) })?;
    if common.json {
        terminal::print_json(&stats)?;
    } else {
        let parts = Breakdown::from(&stats);
        let unique_bytes = stats.logical_bytes - parts.saved_by_deduplication_bytes;
        let compressed_bytes = unique_bytes - parts.saved_by_compression_bytes;
        terminal::print_fields(&[
            ("objects", stats.objects.to_string()),
            ("chunks", stats.chunks.to_string()),
            ("as uploaded", size(stats.logical_bytes)),
            ("deduplicated", shrunk(stats.logical_bytes, unique_bytes)),
            ("compressed", shrunk(unique_bytes, compressed_bytes)),
            ("with deltas", shrunk(compressed_bytes, parts.in_use_bytes)),
            ("in archives", size(stats.saved_by_deflate_lens_bytes) + " saved"),
            ("in weights", size(stats.saved_by_float_lens_bytes) + " saved"),
            ("to collect", size(parts.awaiting_collection_bytes)),
            ("on disk", size(stats.disk_bytes)),
        ])?;
    }
    Ok(ExitCode::SUCCESS)
}

fn shrunk(before_bytes: u64, after_bytes: u64) -> String {
    if after_bytes == 0 || after_bytes >= before_bytes {
        return size(after_bytes);
    }
    format!("{} ({:.2}x smaller)", size(after_bytes), before_bytes as f64 / after_bytes as f64)
}
