//! `quern du`: what buckets and prefixes hold, and what deleting them would free.

use std::process::ExitCode;

use quern_proto::{
    BucketName,
    limits::MAX_PAGE_ITEMS,
    wire::{UsageRequest, UsageScope},
};
use serde_json::json;

use super::{
    bucket,
    remote::{Common, DEFAULT_BUCKET},
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Give a line to the names that start with each of these
    #[arg(value_name = "PREFIX")]
    prefixes: Vec<String>,
    #[command(flatten)]
    common: Common,
    /// The bucket to look at [default: all of them, or with a prefix "default"]
    #[arg(long, env = "QUERN_BUCKET", value_name = "NAME", help_heading = "Connection")]
    bucket: Option<BucketName>,
}

pub fn run(Args { prefixes, common, bucket }: Args) -> anyhow::Result<ExitCode> {
    let client = common.remote.client()?;
    let rows = common.remote.run(async {
        let scopes = if prefixes.is_empty() {
            Vec::from_iter(
                bucket::describe(&client, bucket).await?.into_iter().map(|it| UsageScope::new(it.name, None)),
            )
        } else {
            let bucket = bucket.map_or_else(|| DEFAULT_BUCKET.parse(), Ok)?;
            prefixes.into_iter().map(|prefix| UsageScope::new(bucket.clone(), Some(prefix))).collect()
        };
        let (mut request, mut items) = (UsageRequest::default(), Vec::new());
        for page in scopes.chunks(MAX_PAGE_ITEMS) {
            request.scopes = page.into();
            items.extend(client.usage(&request).await?);
        }
        Ok(scopes.into_iter().zip(items))
    })?;
    let mut table = vec![["BUCKET", "PREFIX", "KEYS", "SIZE", "DELETING FREES"].map(String::from).to_vec()];
    for (UsageScope { bucket, prefix, .. }, item) in rows {
        if common.json {
            let (keys, size, freed_bytes) = (item.keys, item.size, item.freed_bytes);
            terminal::print_json(
                &json!({ "bucket": bucket, "prefix": prefix, "keys": keys, "size": size, "freed_bytes": freed_bytes }),
            )?;
        }
        let [size, freed] = [item.size, item.freed_bytes].map(terminal::size);
        table.push(vec![
            bucket.to_string(),
            terminal::escaped(prefix.as_deref().unwrap_or("-")).to_string(),
            item.keys.to_string(),
            size,
            freed,
        ]);
    }
    if !common.json {
        terminal::aligned(&table, 2).iter().try_for_each(|row| terminal::print(row.join("  ")))?;
    }
    Ok(ExitCode::SUCCESS)
}
