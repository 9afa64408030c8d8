//! From the configuration to the origins that it names.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use prometheus::core::Collector;
use quern_proto::BucketName;

use super::{
    backend::ReadOrigin, git::GitHost, hub::Hub, lfs::Lfs, metrics::OriginMetrics, oci::Registry,
    quern::Quern, s3::S3, watched::Origin, web::Site,
};
use crate::config::{BucketConfig, OriginSettings, OriginUrl};

#[derive(Default)]
pub struct Origins(BTreeMap<BucketName, (Arc<Origin>, OriginSettings)>);

impl Origins {
    /// Those of `earlier` whose settings have not changed are kept, with all that they know.
    ///
    /// It contacts nobody, so an edge starts while its origins are down. It changes nothing either.
    pub fn configure(buckets: &BTreeMap<BucketName, BucketConfig>, earlier: &Self) -> anyhow::Result<Self> {
        let mut origins = BTreeMap::new();
        for (name, config) in buckets {
            if let Some(url) = &config.origin {
                let origin = earlier.keep_or_make(name, url, config);
                origins.insert(name.clone(), origin.with_context(|| format!("buckets.{name}"))?);
            }
        }
        Ok(Self(origins))
    }

    fn keep_or_make(
        &self,
        name: &BucketName,
        url: &OriginUrl,
        config: &BucketConfig,
    ) -> anyhow::Result<(Arc<Origin>, OriginSettings)> {
        let settings = config.read_origin_settings()?;
        let metrics = match self.0.get(name) {
            Some((origin, earlier)) if *earlier == settings => return Ok((Arc::clone(origin), settings)),
            Some((origin, _)) => origin.metrics.successor(name)?,
            None => OriginMetrics::new(name)?,
        };
        Ok((Origin::new(name, backend(url, config)?, config, metrics), settings))
    }

    pub(crate) fn of(&self, bucket: &BucketName) -> Option<&Arc<Origin>> {
        self.0.get(bucket).map(|(origin, _)| origin)
    }

    /// What `/metrics` shows of those that `other` does not share.
    pub fn series_not_in(&self, other: &Self) -> impl Iterator<Item = Box<dyn Collector>> {
        let origins = self.0.values().map(|(origin, _)| origin);
        let own =
            origins.filter(|origin| !other.of(&origin.bucket).is_some_and(|it| Arc::ptr_eq(it, origin)));
        own.flat_map(|origin| origin.metrics.series())
    }
}

fn backend(url: &OriginUrl, config: &BucketConfig) -> anyhow::Result<Arc<dyn ReadOrigin>> {
    Ok(match url {
        OriginUrl::Quern { server, bucket } => Arc::new(Quern::new(server, bucket, config)?),
        OriginUrl::Lfs(url) => Arc::new(Lfs::new(super::link::Web::new(url, config)?)),
        OriginUrl::Registry(url) => Arc::new(Registry::new(url, config)?),
        OriginUrl::Web(url) => Arc::new(Site::new(url, config)?),
        OriginUrl::Git(url) => Arc::new(GitHost::new(url, config)?),
        OriginUrl::Hub(url) => Arc::new(Hub::new(url, config)?),
        OriginUrl::S3 { bucket, prefix } => Arc::new(S3::new(bucket, prefix, config)?),
    })
}
