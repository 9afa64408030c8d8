//! `quern cp`: gives a stored object another name.

use std::process::ExitCode;

use quern_proto::{BucketName, Name};

use super::{
    remote::{Common, InBucket, KeyKind},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// An id of 64 hex digits, or a name
    #[arg(value_name = "ID|NAME")]
    source: String,
    /// The name that will hold the same object, whatever it held before
    #[arg(value_name = "NEW-NAME")]
    name: Name,
    /// Make the new name in this bucket [default: the same]
    #[arg(long, value_name = "NAME")]
    to_bucket: Option<BucketName>,
    #[command(flatten)]
    kind: KeyKind,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (source, from) = (args.kind.parse(&args.source)?, args.bucket.bucket);
    let to = args.common.remote.client()?.bucket(args.to_bucket.unwrap_or_else(|| from.clone()));
    let item = args.common.remote.run(async { Ok(to.copy(&args.name, &from, &source).await?) })?;
    if args.common.json {
        terminal::print_json(&item)?;
    } else {
        terminal::print_key(item.id, item.size, &item.key)?;
    }
    Ok(ExitCode::SUCCESS)
}
