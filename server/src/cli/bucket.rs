//! `quern bucket`: usage per bucket, and deleting one.

use std::process::ExitCode;

use anyhow::bail;
use quern_client::{Client, Error};
use quern_proto::{
    BucketName,
    wire::{BucketItem, BucketMode},
};
use serde_json::json;

use super::{remote::Common, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List buckets with their usage
    Ls {
        /// Only this bucket
        name: Option<BucketName>,
        #[command(flatten)]
        common: Common,
    },
    /// Delete a bucket
    Rm {
        /// The bucket, which must be empty unless --force is given
        name: BucketName,
        /// Delete what it holds too
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        common: Common,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Ls { name, common } => {
            print(&common.remote.run(describe(&common.remote.client()?, name))?, common.json)?
        }
        Action::Rm { name, force, common } => {
            common.remote.run(delete(&common.remote.client()?, &name, force))?;
            if common.json {
                terminal::print_json(&json!({ "removed": name }))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn describe(client: &Client, name: Option<BucketName>) -> anyhow::Result<Vec<BucketItem>> {
    if let Some(name) = name {
        return Ok(vec![client.bucket(name).usage().await?]);
    }
    let (mut pages, mut buckets) = (client.buckets(), Vec::new());
    while let Some(page) = pages.next_page().await? {
        buckets.extend(page);
    }
    Ok(buckets)
}

async fn delete(client: &Client, name: &BucketName, force: bool) -> anyhow::Result<()> {
    let bucket = client.bucket(name.clone());
    match if force { bucket.delete_with_contents().await } else { bucket.delete().await } {
        Err(Error::Refused(problem)) if problem.code == "bucket_not_empty" => {
            bail!("the bucket {name} is not empty; add --force to delete what it holds too")
        }
        deleted => Ok(deleted?),
    }
}

fn print(buckets: &[BucketItem], json: bool) -> anyhow::Result<()> {
    if json {
        return buckets.iter().try_for_each(terminal::print_json);
    }
    let mut rows = vec![["BUCKET", "MODE", "OBJECTS", "SIZE"].map(String::from).to_vec()];
    rows.extend(buckets.iter().map(|bucket| {
        let mode = match bucket.mode {
            BucketMode::Store => "store",
            BucketMode::Cache => "cache",
        };
        vec![bucket.name.to_string(), mode.into(), bucket.objects.to_string(), terminal::size(bucket.size)]
    }));
    terminal::aligned(&rows, 2).iter().try_for_each(|row| terminal::print(row.join("  ")))
}
