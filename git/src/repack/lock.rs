//! `gc.pid`, by which `git gc` and a repack keep out of each other's way.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

use crate::types::error::{Error, Result};

/// Git's own limit, for a holder on another host.
const STALE_AFTER: Duration = Duration::from_hours(12);
/// The lock on that file is held for a moment only, so an older one was left by a kill.
const GUARD_STALE_AFTER: Duration = Duration::from_secs(60);

pub struct GcLock(PathBuf);

fn is_younger(path: &Path, limit: Duration) -> bool {
    fs::metadata(path)
        .and_then(|file| file.modified())
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < limit)
}

impl GcLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let (path, guard) = (folder.join("gc.pid"), folder.join("gc.pid.lock"));
        let busy = |path: &Path| {
            Err(Error::Refused(format!("another gc or repack is at work, as {} says", path.display())))
        };
        let maintenance = folder.join("objects/maintenance.lock");
        if is_younger(&maintenance, STALE_AFTER) {
            return busy(&maintenance);
        }
        if guard.exists() && !is_younger(&guard, GUARD_STALE_AFTER) {
            fs::remove_file(&guard).ok();
        }
        let mut file = match File::create_new(&guard) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return busy(&guard),
            created => created.map_err(Error::at(&guard))?,
        };
        let mut taken = Self(guard);
        let own_host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let holder = fs::read_to_string(&path).unwrap_or_default();
        if let Some((pid, host)) = holder.trim().split_once(' ').filter(|_| is_younger(&path, STALE_AFTER)) {
            // In a container, the holder that was killed had this very number.
            let pid = pid
                .parse()
                .ok()
                .filter(|&pid: &i32| pid > 0 && pid as u32 != std::process::id())
                .and_then(Pid::from_raw);
            if host != own_host || pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)) {
                return busy(&path);
            }
        }
        write!(file, "{} {own_host}", std::process::id())
            .and_then(|()| fs::rename(&taken.0, &path))
            .map_err(Error::at(&path))?;
        taken.0 = path;
        Ok(taken)
    }
}

impl Drop for GcLock {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}
