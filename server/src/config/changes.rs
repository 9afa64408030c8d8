//! The settings that a reload cannot apply.

use quern_service::config::{EngineConfig, GcConfig, RepackConfig, ScrubConfig};

use super::{
    limits::Limits,
    s3::S3Config,
    settings::{Config, StoreConfig},
};

impl Config {
    /// Their keys, as the file spells them.
    pub fn changes_that_need_a_restart(&self, newer: &Self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        // It takes each table apart, so a new setting does not compile until it is listed here.
        macro_rules! compare {
            ($Table:ident $(in $table:ident)?: $($key:ident),* $(; except $($other:ident),*)?) => {
                let ($Table { $($key,)* $($($other: _),*)? }, changed) = (&(*self)$(.$table)?, &(*newer)$(.$table)?);
                macro_rules! full_key {
                    ($name:ident) => { concat!($(stringify!($table), ".",)? stringify!($name)) };
                }
                $(keys.extend((*$key != changed.$key).then_some(full_key!($key)));)*
            };
        }
        compare!(Config: listen, plain_listen, data_dir, max_disk, log, log_format, access_log;
            except allow_anonymous, allowed_hosts, tls, buckets, tokens, engine, store, limits, gc, scrub, s3, repack);
        compare!(EngineConfig in engine: mode, staging, cpu_threads, gpus, gpu_memory, lanes, shadow_share,
            gpu_timeout, fault_after_batches, hang_after_batches);
        compare!(StoreConfig in store: cache, download_buffers, hot_cache, reserve, salvage);
        compare!(Limits in limits: max_object_size, header_timeout, idle_timeout, stall_timeout, drain_timeout;
            except max_connections);
        compare!(GcConfig in gc: interval, blob_grace);
        compare!(ScrubConfig in scrub: interval, rate);
        compare!(S3Config in s3: listen, domains, cors_origins, multipart_expiry);
        compare!(RepackConfig in repack: idle);
        keys
    }
}
