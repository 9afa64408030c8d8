//! The status page at `/`. It is drawn here, charts and all; its script only fetches it again.
//!
//! Each section is a file. `maud` escapes whatever they put in the page.

pub mod breakdown;
mod buckets;
mod chart;
mod engine;
mod first_upload;
mod frame;
mod git;
mod history;
mod jobs;
mod latency;
mod problems;
mod readings;
mod sign_in;
mod space;
mod throughput;
mod units;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::HeaderMap;
use indicatif::HumanDuration;
use maud::{Markup, html};
use quern_gpu::{Mode, Path};
use quern_service::{Caller, NodeProblem, Pipeline, ProblemKind};
use quern_store::Store;

use self::{engine::Hardware, history::History, latency::Latencies, readings::Readings};
use crate::{
    metrics::Patience,
    web::{App, base_url::base_url, problem::Problem},
};

pub struct StatusPage {
    mode: Mode,
    store: Store,
    pipeline: Arc<Pipeline>,
    history: Arc<History>,
    started: Instant,
    patience: Patience,
}

pub fn routes(page: Arc<StatusPage>) -> Router<App> {
    Router::new().route("/", get(move |State(app), caller, headers| serve(page, app, caller, headers)))
}

async fn serve(
    page: Arc<StatusPage>,
    app: App,
    caller: Result<Caller, Problem>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    if let Err(refusal) = caller.and_then(|caller| Ok(caller.monitor()?)) {
        return Ok(sign_in::refuse(refusal, &headers));
    }
    let (problems, base_url) = (app.health.problems().await, base_url(&headers, app.is_tls).ok());
    let (drawn, shown) = (Arc::clone(&page), problems.clone());
    let figures = page.patience.run(move || drawn.figures(&app, &shown, base_url.as_deref())).await;
    let figures = figures.transpose().map_err(Problem::internal)?;
    let content = html! {
        header {
            (frame::brand())
            span.quiet { (env!("CARGO_PKG_VERSION")) ", up " (HumanDuration(page.started.elapsed())) }
            (problems::pill(&problems))
        }
        (problems::section(&problems))
        @match figures {
            Some(figures) => (figures),
            None => div #verdict { h1 { "No figures" } p { "The store or a GPU has not given them in time." } },
        }
    };
    Ok((frame::headers(), frame::live(content).into_string()).into_response())
}

impl StatusPage {
    pub fn start(mode: Mode, store: Store, pipeline: Arc<Pipeline>) -> Self {
        let [gpu_bytes, cpu_bytes] = [Path::Gpu, Path::Cpu].map(|path| pipeline.bytes_on(path));
        let history = History::record(gpu_bytes, cpu_bytes, pipeline.downloaded_bytes());
        Self { mode, store, pipeline, history, started: Instant::now(), patience: Patience::default() }
    }

    /// It reads files and asks the driver, so it blocks.
    fn figures(
        &self,
        app: &App,
        problems: &[NodeProblem],
        base_url: Option<&str>,
    ) -> prometheus::Result<Markup> {
        let (readings, buckets) = (Readings(app.exporter.gather()?), self.store.buckets());
        let (hardware, latencies) =
            (Hardware::of(self.pipeline.engine(), self.mode), Latencies::from(&readings));
        let (headline, explanation) = if problems.iter().any(|problem| problem.kind == ProblemKind::Stalled) {
            ("Work has stalled".into(), "Until it moves again, /readyz fails.".into())
        } else {
            hardware.why_no_gpu().unwrap_or_else(|| latencies.verdict())
        };
        let has_tokens = app.policy.read().has_tokens();
        Ok(html! {
            div #verdict { h1 { (headline) } p { (explanation) } }
            @if let Some(url) = base_url.filter(|_| buckets.is_empty()) { (first_upload::section(url, has_tokens)) }
            (latencies.section())
            (throughput::section(&self.history.window()))
            div.pair { (space::section(&self.store)) (hardware.section(&readings)) }
            div.pair { (buckets::section(buckets, &app.buckets, problems)) (jobs::section(&app.jobs)) }
            (git::section(&readings))
        })
    }
}
