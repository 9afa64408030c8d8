//! In a Git mirror, each repository has an LFS server of its own at the origin. A request names it in its query.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quern_service::{Caller, Readable};
use serde::Deserialize;

use crate::web::{App, extract::Path, problem::Problem};

#[derive(Deserialize)]
pub struct Repository {
    repository: Option<String>,
}

impl Repository {
    pub fn read(&self, app: &App, caller: &Caller, route: &Path) -> Result<Readable, Problem> {
        let bucket = app.buckets.read(caller, route.bucket()?)?;
        let Some(path) = &self.repository else { return Ok(bucket) };
        Ok(app.mirrors.lfs(bucket, &path.parse()?)?)
    }

    /// What a link's query needs to keep it.
    pub fn in_links(&self) -> String {
        self.repository
            .iter()
            .map(|path| format!("&repository={}", utf8_percent_encode(path, NON_ALPHANUMERIC)))
            .collect()
    }
}
