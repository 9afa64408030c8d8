//! `quern rm`: drops holds, or only an edge's copies.

use std::process::ExitCode;

use anyhow::ensure;
use quern_client::{Bucket, Condition, Error, Removal};
use quern_proto::wire::HoldKind;
use quern_service::config::Period;
use serde_json::json;

use super::{
    remote::{AnyKind, Common, InBucket},
    terminal::{self, Misuse},
};

#[derive(clap::Args)]
pub struct Args {
    /// Names, or the ids of objects that were stored by id
    #[arg(value_name = "ID|NAME", required_unless_present_any = ["all", "prefix"])]
    keys: Vec<String>,
    /// Remove every name that starts with this
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["keys", "local", "all"])]
    prefix: Option<String>,
    /// With --prefix: only those last written longer ago than this, such as 14d
    #[arg(long, value_name = "TIME", requires = "prefix", conflicts_with_all = ["keys", "local", "all"])]
    older_than: Option<Period>,
    /// With --prefix: list what would go, and remove nothing
    #[arg(long, requires = "prefix", conflicts_with_all = ["keys", "local", "all"])]
    dry_run: bool,
    /// Drop only this edge's copies. Its origin keeps the objects
    #[arg(long)]
    local: bool,
    /// With --local: every copy in the bucket, and every pin
    #[arg(long, requires = "local", conflicts_with_all = ["keys", "kind"])]
    all: bool,
    #[command(flatten)]
    kind: AnyKind,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    bucket: InBucket,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let keys = args.keys.iter().map(|text| args.kind.parse(text)).collect::<anyhow::Result<Vec<_>>>()?;
    let bucket = args.bucket.open(&args.common.remote)?;
    if let Some(prefix) = &args.prefix {
        return args.common.remote.run(remove_prefix(&args, &bucket, prefix));
    }
    args.common.remote.run(async {
        let mut removed_all = true;
        if args.all {
            bucket.purge().await?;
        }
        for (kind, key) in keys {
            let hold = bucket.hold(kind, &key);
            match if args.local { hold.purge().await } else { hold.remove(Condition::Any).await } {
                Ok(()) if args.common.json => terminal::print_json(&json!({ "removed": key }))?,
                Ok(()) => {}
                Err(Error::Refused(problem)) if !matches!(problem.status, 401 | 403) => {
                    terminal::warn(key, Error::Refused(problem));
                    removed_all = false;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(terminal::exit_code(removed_all))
    })
}

async fn remove_prefix(args: &Args, bucket: &Bucket, prefix: &str) -> anyhow::Result<ExitCode> {
    // That is what a variable that is not set expands to.
    ensure!(
        !prefix.is_empty() || args.older_than.is_some() || args.dry_run,
        Misuse(
            "an empty --prefix needs --older-than: to remove everything, use `quern bucket rm --force`"
                .into()
        )
    );
    let (kind, older_than) = (args.kind.kind.unwrap_or(HoldKind::Name), args.older_than.map(|age| age.0));
    let removal = Removal { kind, prefix, older_than, is_dry_run: args.dry_run };
    let (verb, field) = if args.dry_run { ("would remove", "would_remove") } else { ("removed", "removed") };
    let (mut count, mut size, mut next) = (0, 0_u64, Some(String::new()));
    while let Some(cursor) = next {
        let page = bucket.remove_page(&removal, &cursor).await?;
        for item in page.items {
            (count, size) = (count + 1, size.saturating_add(item.size));
            if args.common.json {
                terminal::print_json(&json!({ field: item.key }))?;
            } else if args.dry_run {
                terminal::print_key(item.id, item.size, &item.key)?;
            }
        }
        next = page.next;
    }
    if !args.common.json {
        let counted = terminal::counted(count, if kind == HoldKind::Name { "name" } else { "key" });
        terminal::print(format_args!("{verb} {counted} ({})", terminal::size(size)))?;
    }
    Ok(ExitCode::SUCCESS)
}
