//! `quern ls`: lists what a bucket holds.

use std::{collections::HashSet, process::ExitCode};

use anyhow::anyhow;
use quern_client::Bucket;
use quern_proto::wire::HoldKind;
use serde_json::json;

use super::{
    remote::{Common, InBucket},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// List only the names that start with this
    prefix: Option<String>,
    /// List each object once, without names. PREFIX is then the start of an id
    #[arg(long)]
    ids: bool,
    /// List only an edge's copies, of every kind of key, without asking its origin
    #[arg(long, conflicts_with = "ids")]
    local: bool,
    /// List the prefixes that an edge never evicts
    #[arg(long, conflicts_with_all = ["ids", "local", "prefix"])]
    pins: bool,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let bucket = args.bucket.open(&args.common.remote)?;
    let prefix = args.prefix.as_deref().unwrap_or_default();
    if args.local {
        return args.common.remote.run(list_copies(&bucket, prefix, args.common.json));
    } else if args.pins {
        return args.common.remote.run(list_pins(&bucket, args.common.json));
    }
    let lists_objects = args.ids || args.prefix.is_none();
    args.common.remote.run(async {
        let mut named = HashSet::new();
        let mut names = bucket.names(prefix);
        while !args.ids
            && let Some(page) = names.next_page().await?
        {
            for item in page {
                named.extend(item.id.filter(|_| lists_objects));
                if args.common.json {
                    terminal::print_json(&item)?;
                } else {
                    terminal::print_key(item.id, item.size, item.name.as_str())?;
                }
            }
        }
        let mut objects = bucket.objects(prefix);
        while lists_objects && let Some(page) = objects.next_page().await? {
            for item in page.iter().filter(|item| !named.contains(&item.id)) {
                if args.common.json {
                    terminal::print_json(item)?;
                } else {
                    terminal::print(format_args!("{}  {:>13}", item.id, item.size))?;
                }
            }
        }
        if names.is_stale() || objects.is_stale() {
            terminal::warn(
                &args.bucket.bucket,
                anyhow!("its origin is down, so only this edge's copies are listed"),
            );
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// A key that is no name comes after its kind.
async fn list_copies(bucket: &Bucket, prefix: &str, as_json: bool) -> anyhow::Result<ExitCode> {
    for kind in [HoldKind::Name, HoldKind::Lfs, HoldKind::Cache, HoldKind::Id] {
        let mut copies = bucket.copies(kind, if kind == HoldKind::Id { "" } else { prefix });
        while let Some(page) = copies.next_page().await? {
            for item in page.into_iter().filter(|item| item.key.starts_with(prefix)) {
                if as_json {
                    let (kind, key, modified) = (kind.as_str(), item.key, item.modified);
                    terminal::print_json(
                        &json!({ "kind": kind, "key": key, "id": item.id, "size": item.size, "modified": modified }),
                    )?;
                } else if kind == HoldKind::Name {
                    terminal::print_key(item.id, item.size, &item.key)?;
                } else {
                    terminal::print_key(item.id, item.size, &format!("{}:{}", kind.as_str(), item.key))?;
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list_pins(bucket: &Bucket, as_json: bool) -> anyhow::Result<ExitCode> {
    let mut pins = bucket.pins();
    while let Some(page) = pins.next_page().await? {
        for pin in page {
            if as_json {
                terminal::print_json(&pin)?;
            } else {
                terminal::print(format_args!("{:<5}  {:?}", terminal::escaped(&pin.kind), pin.prefix))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
