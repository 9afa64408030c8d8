//! The daemon's life: start the parts, reload on SIGHUP, drain on SIGTERM.

mod check;
mod descriptors;
mod prepared;
mod signals;

use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::{Mutex, RwLock};
use prometheus::Registry;
use quern_service::{BodyLimits, Buckets, Health, Jobs, Origins, Pipeline, Setup, git::Mirrors, multipart};
use quern_store::Store;
use tokio::{runtime::Runtime, task::spawn_blocking};

use self::prepared::Prepared;
pub use self::{check::check, descriptors::raise_limit, signals::Signals};
use crate::{
    config::{Config, Sources},
    listener::{self, Listeners},
    logging::queue::LineQueue,
    metrics::Exporter,
    requests::Recorder,
    routes, s3,
    status::StatusPage,
    web::{App, Components},
};

struct Daemon {
    /// As it was at the start.
    config: Config,
    in_force: Mutex<InForce>,
    registry: Registry,
    store: Store,
    app: App,
    listeners: Arc<Listeners>,
    recorder: Arc<Recorder>,
}

/// What the start or the last reload has applied.
struct InForce {
    config: Config,
    origins: Origins,
}

/// Serves until it is told to stop. `config` is what `sources` gave at the start.
///
/// Whatever waits for the disk or a card while the daemon starts and stops does so on the caller's thread.
pub fn run(config: Config, sources: Sources, signals: &Signals, log: &LineQueue) -> anyhow::Result<()> {
    signals.drain_timeout.get_or_init(|| config.limits.drain_timeout.0);
    let runtime = Runtime::new()?;
    let daemon = {
        let _inside = runtime.enter();
        Arc::new(Daemon::start(config, log)?)
    };
    runtime.block_on(async {
        signals.stop.run_until_cancelled(daemon.reload_on_signal(sources, signals)).await;
        daemon.drain(signals).await;
    });
    daemon.store.close();
    runtime.block_on(daemon.app.jobs.wait());
    // The tasks go first, so that no async thread is left to close the database or the engine.
    drop(runtime);
    daemon.recorder.flush();
    drop(daemon);
    tracing::info!("stopped");
    Ok(())
}

impl Daemon {
    /// The port opens last, so whoever can connect finds the daemon ready.
    fn start(config: Config, log: &LineQueue) -> anyhow::Result<Self> {
        descriptors::raise_limit();
        let none = Origins::default();
        let Prepared { policy, tls, origins, max_connections } = Prepared::new(&config, &none)?;
        let registry = Registry::new();
        registry.register(Box::new(log.dropped_lines.clone()))?;
        let recorder = Recorder::start(&config.access_log, &registry)?;
        origins.series_not_in(&none).try_for_each(|series| registry.register(series))?;
        let store = Store::open(&config.data_dir, config.store_options())
            .with_context(|| format!("cannot open the store in {}", config.data_dir.display()))?;
        let limits = BodyLimits {
            max_object_size: config.limits.max_object_size,
            stall_timeout: config.limits.stall_timeout.0,
        };
        let pipeline = Pipeline::start(
            &config.engine,
            limits,
            [config.store.download_buffers, config.store.hot_cache],
            store.clone(),
            &registry,
        );
        let pipeline = Arc::new(pipeline?);
        let port = listener::bind(config.listen.0)?;
        let plain_port = config.plain_listen.map(|address| listener::bind(address.0)).transpose()?;
        let s3_port = config.s3.listen.map(|address| listener::bind(address.0)).transpose()?;
        let address = port.local_addr()?;
        config.log_who_may_connect();

        let setup = Setup::new(tls.as_ref().and_then(|tls| tls.validity.clone()));
        let listeners = Listeners::new(
            config.limits,
            max_connections,
            tls.map(|tls| tls.acceptor),
            Arc::clone(&recorder),
            &registry,
        )?;
        let status_page =
            Arc::new(StatusPage::start(config.engine.mode, store.clone(), Arc::clone(&pipeline)));
        let buckets = Arc::new(Buckets::new(&config.buckets, &origins, Arc::clone(&pipeline)));
        let images = Arc::new(quern_service::registry::Registry::new(config.gc.blob_grace.0));
        let mirrors = Mirrors::open(&config.data_dir, Arc::clone(&pipeline), &registry)?;
        let jobs = Jobs::launch(
            config.gc,
            config.scrub,
            config.repack,
            Arc::clone(&buckets),
            Arc::clone(&images),
            Arc::clone(&mirrors),
            &registry,
        )?;
        let health = Health::start(
            &config.engine,
            Arc::clone(&pipeline),
            Arc::clone(&buckets),
            Arc::clone(&jobs),
            setup,
        )?;
        let components = Arc::new(Components {
            buckets: Arc::clone(&buckets),
            health,
            images,
            jobs,
            mirrors,
            policy: RwLock::new(Arc::new(policy)),
            exporter: Exporter::new(registry.clone(), store.clone(), buckets)?,
        });
        let app = App { components, is_tls: config.tls.is_some() };
        listeners.serve(port, routes::main_port(app.clone(), Arc::clone(&status_page)), app.is_tls);
        if let Some(port) = plain_port {
            tracing::info!("serving without TLS at http://{}", port.local_addr()?);
            listeners.serve(
                port,
                routes::main_port(App { is_tls: false, ..app.clone() }, status_page),
                false,
            );
        }
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        if let Some(port) = s3_port {
            tracing::info!("serving S3 at {scheme}://{}", port.local_addr()?);
            listeners.serve(port, s3::routes(app.clone(), &config.s3, limits.stall_timeout), app.is_tls);
        }
        tokio::spawn(multipart::expire(pipeline, config.s3.multipart_expiry.0));
        tracing::info!("listening on {scheme}://{address}");
        let in_force = Mutex::new(InForce { config: config.clone(), origins });
        Ok(Self { config, in_force, registry, store, app, listeners, recorder })
    }

    /// Never ends. The files are read on another thread, so that a stop does not queue behind them.
    async fn reload_on_signal(self: &Arc<Self>, sources: Sources, signals: &Signals) {
        let sources = Arc::new(sources);
        loop {
            signals.reload.notified().await;
            // Whatever becomes of the rest, so that a mistake in the file does not undo a rotation.
            self.recorder.reopen_access_log();
            let (daemon, sources) = (Arc::clone(self), Arc::clone(&sources));
            let outcome =
                spawn_blocking(move || daemon.reload(&sources)).await.map_err(anyhow::Error::from).flatten();
            self.app.health.setup.note_reload(&outcome);
            match outcome {
                Ok(()) => tracing::info!("reloaded tokens, buckets, origins and certificates"),
                Err(cause) => tracing::error!("nothing was reloaded: {cause:#}"),
            }
        }
    }

    /// All or nothing. A file that was emptied or half written must not open the daemon to everyone.
    fn reload(&self, sources: &Sources) -> anyhow::Result<()> {
        let config = sources.load()?;
        let mut in_force = self.in_force.lock();
        let Prepared { policy, tls, origins, max_connections } = Prepared::new(&config, &in_force.origins)?;
        let policy = policy.with_last_uses_of(&self.app.policy.read());
        ensure!(
            policy.has_tokens() || !self.app.policy.read().has_tokens(),
            "removing the last token needs a restart"
        );
        ensure!(tls.is_some() == self.config.tls.is_some(), "turning TLS on or off needs a restart");
        // The last step that can fail. It writes, so it must not keep new tokens from a read-only node.
        if config.bucket_rules().ne(in_force.config.bucket_rules()) {
            let options = config.store_options();
            self.store.configure_buckets(options.buckets, &options.must_not_be_stores)?;
        }

        self.app.buckets.configure(&config.buckets, &origins);
        *self.app.policy.write() = Arc::new(policy);
        self.app.health.setup.note_certificate(tls.as_ref().and_then(|tls| tls.validity.clone()));
        self.listeners.set_tls(tls.map(|tls| tls.acceptor));
        self.listeners.set_max_connections(max_connections);
        let retired = in_force.origins.series_not_in(&origins).map(|series| self.registry.unregister(series));
        let added = origins.series_not_in(&in_force.origins).map(|series| self.registry.register(series));
        for cause in retired.chain(added).filter_map(Result::err) {
            tracing::error!("the metrics of an origin are out of date: {cause}");
        }
        let waiting = self.config.changes_that_need_a_restart(&config);
        if !waiting.is_empty() {
            tracing::warn!("these settings have changed, and need a restart: {}", waiting.join(", "));
        }
        *in_force = InForce { config, origins };
        Ok(())
    }

    async fn drain(&self, signals: &Signals) {
        let patience = self.config.limits.drain_timeout.0;
        tracing::info!("stopping: requests in progress have {patience:?} to finish");
        let draining = async {
            tokio::select! {
                () = self.listeners.drain() => {}
                () = tokio::time::sleep(patience) => tracing::warn!("time is up: dropping unfinished requests"),
                () = signals.hurry.cancelled() => tracing::warn!("told again: dropping unfinished requests"),
            }
        };
        tokio::join!(draining, self.app.jobs.stop());
    }
}
