//! Virtual-hosted addressing, where a host's name begins with its bucket.

use s3s::{
    S3Result,
    host::{S3Host, VirtualHost},
};

/// Those of `s3.domains`. Any other host takes its bucket from the path.
pub struct Domains(pub Vec<String>);

impl Domains {
    fn bucket_in(&self, host: &str) -> Option<String> {
        let host = host.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        let before = |domain: &String| host.strip_suffix(&domain.to_ascii_lowercase());
        // The longest domain decides, and may be all of the host.
        let labels = self
            .0
            .iter()
            .filter_map(before)
            .filter(|it| it.is_empty() || it.ends_with('.'))
            .min_by_key(|it| it.len());
        labels?.strip_suffix('.').map(str::to_owned)
    }
}

impl S3Host for Domains {
    fn parse_host_header<'a>(&'a self, host: &'a str) -> S3Result<VirtualHost<'a>> {
        Ok(self.bucket_in(host).into_iter().fold(VirtualHost::new(host), VirtualHost::with_bucket))
    }
}

/// The bucket that a host such as `photos.s3.example` seems to name, whatever the domains are.
pub fn likely_bucket(host: &str) -> Option<&str> {
    host.split_once(".s3.").or_else(|| host.split_once(".s3-")).map(|(bucket, _)| bucket)
}
