//! `quern stat`: describes one object.

use std::process::ExitCode;

use anyhow::Context;
use quern_client::{Bucket, ObjectInfo};

use super::{
    remote::{Common, InBucket, KeyKind},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// An id of 64 hex digits, or a name
    #[arg(value_name = "ID|NAME")]
    key: String,
    /// List the object's chunks instead: id, offset and size
    #[arg(long)]
    chunks: bool,
    #[command(flatten)]
    kind: KeyKind,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let key = args.kind.parse(&args.key)?;
    let bucket = args.bucket.open(&args.common.remote)?;
    args.common.remote.run(async {
        let info = bucket.stat(&key).await.with_context(|| terminal::escaped(&args.key))?;
        if args.chunks {
            print_chunks(&bucket, &info, args.common.json).await?;
        } else if args.common.json {
            terminal::print_json(&info)?;
        } else {
            let size = format!("{} ({})", info.size, terminal::size(info.size));
            let mut fields = vec![("id", info.id.to_string()), ("size", size)];
            fields.extend(info.modified.map(|time| ("modified", time)));
            terminal::print_fields(&fields)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn print_chunks(bucket: &Bucket, info: &ObjectInfo, json: bool) -> anyhow::Result<()> {
    let mut manifest = bucket.manifest(info.id);
    while let Some(page) = manifest.next_page().await? {
        for chunk in page {
            if json {
                terminal::print_json(&chunk)?;
            } else {
                terminal::print(format_args!("{}  {:>13}  {:>6}", chunk.id, chunk.offset, chunk.size))?;
            }
        }
    }
    Ok(())
}
