//! The flags that every command which talks to a daemon shares.

use std::{fs, path::PathBuf, sync::OnceLock, time::Duration};

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quern_client::{Bucket, Client, Error, Key};
use quern_proto::{BucketName, NameError, wire::HoldKind};
use tokio::time::{sleep, timeout};

use super::terminal::Misuse;

pub const DEFAULT_BUCKET: &str = "default";
pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7070";
const KNOCK_EVERY: Duration = Duration::from_secs(20);
const KNOCKS: u32 = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// The daemon's address
    #[arg(long, env = "QUERN_SERVER", value_name = "URL", default_value = DEFAULT_SERVER)]
    pub server: String,
    #[command(flatten)]
    credentials: Credentials,
    /// Made once, since the CA's file may be a pipe.
    #[arg(skip)]
    client: OnceLock<Client>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Credentials {
    /// A token's secret. Prefer the variable, which other users cannot see
    #[arg(long, env = "QUERN_TOKEN", value_name = "SECRET", hide_env_values = true)]
    token: Option<String>,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, env = "QUERN_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

/// For the commands that work in one bucket. The others refuse the flag, lest it seem to narrow them.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct InBucket {
    /// The bucket to work in
    #[arg(long, env = "QUERN_BUCKET", value_name = "NAME", default_value = DEFAULT_BUCKET)]
    pub bucket: BucketName,
}

impl InBucket {
    pub fn open(&self, remote: &Remote) -> anyhow::Result<Bucket> {
        Ok(remote.client()?.bucket(self.bucket.clone()))
    }
}

/// The connection, and the choice of output.
#[derive(clap::Args)]
pub struct Common {
    /// Print JSON, one value a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub remote: Remote,
}

impl Remote {
    pub fn token(&self) -> Option<&str> {
        self.credentials.token()
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let client = self.client.get().cloned().map_or_else(|| self.credentials.client(&self.server), Ok)?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    /// Runs a command's requests. They may take any time, so long as the daemon shows that it lives.
    pub fn run<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        block_on(async {
            tokio::select! {
                biased;
                outcome = work => outcome,
                error = self.until_silent(KNOCK_EVERY) => error,
            }
        })
    }

    /// The system accepts connections for a daemon that has stopped, and keeps them alive.
    async fn until_silent<T>(&self, period: Duration) -> anyhow::Result<T> {
        sleep(period).await;
        let (client, mut misses) = (self.client()?, 0);
        // Counted in parts, so that a command which was suspended loses only one of them.
        while misses < KNOCKS {
            let (knocked, ()) = tokio::join!(timeout(period, client.knock()), sleep(period));
            misses = if knocked.is_ok() { 0 } else { misses + 1 };
        }
        bail!("the daemon takes connections, but has not answered for {:?}", KNOCKS * period)
    }
}

impl Credentials {
    fn token(&self) -> Option<&str> {
        self.token.as_deref().filter(|secret| !secret.is_empty())
    }

    pub fn client(&self, server: &str) -> anyhow::Result<Client> {
        let mut builder = Client::builder(server);
        if let Some(secret) = self.token() {
            builder = builder.token(secret);
        }
        if let Some(path) = &self.ca_cert {
            builder =
                builder.ca_pem(fs::read(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(builder.build()?)
    }
}

/// Tells ids from names on the command line.
#[derive(Default, clap::Args)]
pub struct KeyKind {
    /// Take 64 hex digits as a name, not as an id
    #[arg(long)]
    by_name: bool,
}

impl KeyKind {
    pub fn parse(&self, text: &str) -> anyhow::Result<Key> {
        Ok(match text.parse() {
            Ok(id) if !self.by_name => Key::Id(id),
            _ => Key::Name(text.parse().map_err(|cause: NameError| Misuse(cause.to_string()))?),
        })
    }
}

/// The same for a command that takes keys of every kind.
#[derive(clap::Args)]
pub struct AnyKind {
    #[command(flatten)]
    guess: KeyKind,
    /// What the keys are: lfs for Git LFS oids, cache for a build cache's keys [default: ids or names]
    #[arg(long, conflicts_with = "by_name", value_parser = hold_kinds())]
    pub kind: Option<HoldKind>,
}

fn hold_kinds() -> impl TypedValueParser<Value = HoldKind> {
    PossibleValuesParser::new(HoldKind::ALL.map(HoldKind::as_str))
        .try_map(|name| HoldKind::named(&name).ok_or("no such kind"))
}

impl AnyKind {
    pub fn parse(&self, text: &str) -> anyhow::Result<(HoldKind, String)> {
        let guessed = if let Key::Id(_) = self.guess.parse(text)? { HoldKind::Id } else { HoldKind::Name };
        Ok((self.kind.unwrap_or(guessed), text.into()))
    }
}

/// Whether the other items of a command would fail as this one did.
pub fn dooms_the_rest(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::Unreachable { .. }) => true,
        Some(Error::Refused(problem)) => matches!(problem.status, 401 | 403) && problem.code != "append_only",
        _ => false,
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A thread may be stuck reading standard input. The others must have time to end, since glibc can crash
    // if a thread is detached just as it does.
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_a_daemon_that_answers_nothing_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = listener.local_addr().unwrap().to_string();
        let remote = Remote {
            server,
            credentials: Credentials { token: None, ca_cert: None },
            client: OnceLock::new(),
        };
        let watching = remote.until_silent::<()>(Duration::from_millis(200));
        tokio::pin!(watching);
        // As one that restarts, it hangs up on each.
        for _ in 0..2 * KNOCKS {
            tokio::select! {
                accepted = listener.accept() => drop(accepted),
                _ = &mut watching => panic!("it was given up"),
            }
        }
        assert!(watching.await.unwrap_err().to_string().contains("has not answered"));
    }
}
