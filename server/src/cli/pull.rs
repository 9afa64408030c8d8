//! `quern pull`: has an edge fetch objects before anyone asks for them.

use std::process::ExitCode;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use quern_client::Error;
use quern_proto::wire::HoldKind;

use super::{
    remote::{AnyKind, Common, InBucket},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Ids of 64 hex digits, or names
    #[arg(value_name = "ID|NAME", required_unless_present = "prefix")]
    keys: Vec<String>,
    /// Pull every name that starts with this. "" is all of them
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Keep these from eviction, with every key that starts like them, now and later
    #[arg(long)]
    pin: bool,
    /// Undo --pin, and pull nothing
    #[arg(long, conflicts_with = "pin")]
    unpin: bool,
    /// How many objects are pulled at once
    #[arg(short, long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    #[command(flatten)]
    kind: AnyKind,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let keys = args.keys.iter().map(|text| args.kind.parse(text)).collect::<anyhow::Result<Vec<_>>>()?;
    let bucket = &args.bucket.open(&args.common.remote)?;
    let kind = args.kind.kind.unwrap_or(HoldKind::Name);
    let pins = Vec::from_iter(keys.iter().cloned().chain(args.prefix.clone().map(|prefix| (kind, prefix))));
    let pages = stream::try_unfold(
        args.prefix.as_deref().map(|prefix| bucket.holds(kind, prefix)),
        |pages| async move {
            let Some(mut pages) = pages else { return Ok(None) };
            let page = match pages.next_page().await {
                // The pin still covers what clients fetch.
                Err(Error::Refused(problem)) if args.pin && problem.code == "origin_unsupported" => {
                    terminal::warn("pinned, but nothing is pulled", Error::Refused(problem));
                    None
                }
                page => page?,
            };
            ensure!(!pages.is_stale(), "the bucket's origin is down, so nothing can be pulled");
            Ok(page.map(|page| (stream::iter(page).map(move |item| Ok((kind, item.key))), Some(pages))))
        },
    );
    let pulls = stream::iter(keys).map(Ok).chain(pages.try_flatten()).map_ok(|(kind, key)| async move {
        let pulled = bucket.hold(kind, &key).pull().await;
        anyhow::Ok((key, pulled))
    });
    args.common.remote.run(async {
        // First, so that the later ones cannot push the earlier ones out.
        for (kind, prefix) in pins.iter().filter(|_| args.pin || args.unpin) {
            if args.pin { bucket.pin(*kind, prefix).await? } else { bucket.unpin(*kind, prefix).await? }
        }
        if args.unpin {
            return Ok(ExitCode::SUCCESS);
        }
        let (mut pulls, mut pulled_all) = (Box::pin(pulls.try_buffer_unordered(args.jobs.into())), true);
        while let Some((key, pulled)) = pulls.try_next().await? {
            match pulled {
                Ok(item) if args.common.json => terminal::print_json(&item)?,
                Ok(item) => terminal::print_key(item.id, item.size, &key)?,
                Err(Error::Refused(problem)) if !matches!(problem.status, 401 | 403 | 409) => {
                    terminal::warn(key, Error::Refused(problem));
                    pulled_all = false;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(terminal::exit_code(pulled_all))
    })
}
