//! Runs `git`, with nothing of the daemon's surroundings, bounded in number and time, and only while it is waited for.

use std::{
    env,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::{OnceCell, Semaphore},
};
use tokio_util::{io::ReaderStream, task::AbortOnDropHandle};

use crate::error::{Error, Result};

/// The first to take settings from the environment, where no other user can see a secret.
const OLDEST_VERSION: [u32; 2] = [2, 31];
const MAX_FETCHES: usize = 4;
const MAX_OTHERS: usize = 32;
const TIME_LIMIT: Duration = Duration::from_hours(2);
const MAX_COMPLAINT_BYTES: u64 = 2 << 10;
const PIECE_BYTES: usize = 64 << 10;
const INHERITED: [&str; 8] =
    ["PATH", "http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const SETTINGS: [(&str, &str); 12] = [
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("core.hooksPath", "/dev/null"),
    ("fetch.unpackLimit", "1"),
    ("fetch.recurseSubmodules", "no"),
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
    ("uploadpack.allowAnySHA1InWant", "true"),
    ("uploadpack.allowFilter", "true"),
    // Its cost is whatever the client names.
    ("uploadpackfilter.sparse:oid.allow", "false"),
    ("core.logAllRefUpdates", "false"),
];

/// It ends with an error unless the command succeeded.
pub type Output = BoxStream<'static, Result<Bytes>>;

#[derive(Default)]
pub struct Call<'a> {
    pub arguments: &'a [&'a str],
    pub settings: &'a [(&'static str, String)],
    pub input: Bytes,
    pub is_fetch: bool,
    pub speaks_version_2: bool,
}

pub struct Git {
    /// With a whole path, starting it does not fork the daemon.
    program: OnceCell<PathBuf>,
    fetches: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl Default for Git {
    fn default() -> Self {
        let [fetches, others] = [MAX_FETCHES, MAX_OTHERS].map(|count| Arc::new(Semaphore::new(count)));
        Self { program: OnceCell::new(), fetches, others }
    }
}

/// Takes its own children with it.
struct Family(Child);

impl Drop for Family {
    fn drop(&mut self) {
        // There is an id only until it has been waited for, so the group is still this one.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

fn failed(cause: io::Error) -> Error {
    quern_store::Error::from(cause).into()
}

async fn find_program() -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&folders).map(|folder| folder.join("git"));
    let program = programs.find(|it| it.is_absolute() && it.is_file());
    let program = program.ok_or_else(|| Error::NoGit("git is not on the daemon's PATH".into()))?;
    let answer = Command::new(&program).arg("version").kill_on_drop(true).output().await.map_err(failed)?;
    let text = String::from_utf8_lossy(&answer.stdout);
    let numbers =
        text.trim_start_matches("git version ").split('.').map_while(|number| number.parse::<u32>().ok());
    if numbers.lt(OLDEST_VERSION) {
        Err(Error::NoGit(format!("it has {:?}", text.trim())))
    } else {
        Ok(program)
    }
}

impl Git {
    pub async fn program(&self) -> Result<&PathBuf> {
        self.program.get_or_try_init(find_program).await
    }

    /// All that a command prints.
    pub async fn run(&self, folder: &Path, call: Call<'_>) -> Result<Vec<u8>> {
        self.start(folder, call).await?.map_ok(Vec::from).try_concat().await
    }

    pub async fn start(&self, folder: &Path, call: Call<'_>) -> Result<Output> {
        let mut command = Command::new(self.program().await?);
        command.args(call.arguments).current_dir(folder).env_clear();
        command.envs(INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "http:https"),
            ("GIT_PROTOCOL", if call.speaks_version_2 { "version=2" } else { "" }),
        ]);
        // So that a broken mirror is never taken for part of some repository around it.
        command.env("GIT_CEILING_DIRECTORIES", folder.parent().map_or(OsStr::new("/"), Path::as_os_str));
        let settings =
            SETTINGS.into_iter().chain(call.settings.iter().map(|(key, value)| (*key, value.as_str())));
        for (number, (key, value)) in settings.enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (SETTINGS.len() + call.settings.len()).to_string());
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let seats = Arc::clone(if call.is_fetch { &self.fetches } else { &self.others });
        let seat = seats.acquire_owned().await;
        let mut family = Family(command.spawn().map_err(failed)?);
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (family.0.stdin.take(), family.0.stdout.take(), family.0.stderr.take())
        else {
            return Err(failed(io::ErrorKind::BrokenPipe.into()));
        };
        let name = call.arguments.first().copied().unwrap_or_default().to_owned();
        // A task of its own keeps the time while a slow client reads nothing.
        let watching = AbortOnDropHandle::new(tokio::spawn(async move {
            let (_seat, mut complaint) = (seat, Vec::new());
            let feeding = async move { stdin.write_all(&call.input).await };
            let listening = async {
                (&mut stderr).take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint).await?;
                tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
            };
            let ending = async {
                _ = tokio::join!(feeding, listening);
                family.0.wait().await
            };
            let cause = match tokio::time::timeout(TIME_LIMIT, ending).await {
                Ok(Ok(status)) if status.success() => return Ok(()),
                Ok(status) => {
                    format!("{}: {}", status.map_err(failed)?, String::from_utf8_lossy(&complaint).trim())
                }
                Err(_) => format!("it did not end within {TIME_LIMIT:?}"),
            };
            tracing::warn!("git {name} failed: {cause:?}");
            Err(Error::GitFailed(cause))
        }));
        let verdict = stream::once(watching)
            .filter_map(async |ended| ended.map_err(Error::from).flatten().err().map(Err));
        Ok(ReaderStream::with_capacity(stdout, PIECE_BYTES).map_err(failed).chain(verdict).boxed())
    }
}
