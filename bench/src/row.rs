//! One measurement, as it is saved.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A GB is 10⁹ bytes throughout. A figure that could not be measured is `None`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Row {
    /// What was measured: `gpu`, `cpu`, a peer's name.
    pub label: String,
    pub phase: String,
    /// Of one object or batch.
    pub size_bytes: u64,
    /// Requests or batches in flight.
    pub connections: usize,
    pub requests: usize,
    pub seconds: f64,
    pub gb_per_s: f64,
    pub requests_per_s: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The server's, or the engine's.
    pub cpu_s_per_gb: Option<f64>,
    /// The load generator's.
    pub client_cpu_s_per_gb: Option<f64>,
    pub gpu_j_per_gb: Option<f64>,
    /// Of the bytes that the engine worked on.
    pub gpu_share: Option<f64>,
    /// Of the bytes uploaded, those that the store lacked.
    pub new_share: Option<f64>,
    /// Bytes after compression for each byte before.
    pub stored_share: Option<f64>,
    /// Bytes sent to a disk for each byte moved.
    pub written_per_byte: Option<f64>,
    /// Since the server started.
    pub peak_rss_bytes: Option<u64>,
    /// In a report against a peer: the slowest and the fastest of the runs that this is the median of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_gb_per_s: Option<(f64, f64)>,
    /// In the same: the median as a multiple of the peer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times_the_peer: Option<f64>,
}

impl Row {
    /// `latencies` has one entry for each request or batch of `size_bytes`.
    pub fn new(
        label: &str,
        phase: &str,
        size_bytes: usize,
        connections: usize,
        mut latencies: Vec<Duration>,
        elapsed: Duration,
    ) -> Self {
        latencies.sort_unstable();
        let nearest_rank_ms = |percent: usize| {
            let rank = (latencies.len() * percent).div_ceil(100);
            latencies.get(rank.saturating_sub(1)).map_or(0.0, |latency| latency.as_secs_f64() * 1e3)
        };
        let seconds = elapsed.as_secs_f64();
        let requests_per_s = latencies.len() as f64 / seconds.max(1e-9);
        Self {
            label: label.to_owned(),
            phase: phase.to_owned(),
            size_bytes: size_bytes as u64,
            connections,
            requests: latencies.len(),
            seconds,
            gb_per_s: requests_per_s * size_bytes as f64 / 1e9,
            requests_per_s,
            p50_ms: nearest_rank_ms(50),
            p99_ms: nearest_rank_ms(99),
            ..Self::default()
        }
    }

    pub fn per_byte(&self, amount: f64) -> f64 {
        amount / (self.requests as f64 * self.size_bytes as f64)
    }

    pub fn per_gb(&self, amount: f64) -> f64 {
        self.per_byte(amount) * 1e9
    }

    /// Names the rows that may be compared with this one.
    pub fn setting(&self) -> String {
        format!("{}, {} at a time", self.phase, self.connections)
    }
}

/// The different values of `key`, in the order in which they first appear.
pub fn distinct<'a, T: PartialEq>(rows: &'a [Row], key: impl Fn(&'a Row) -> T) -> Vec<T> {
    let mut values = Vec::new();
    for value in rows.iter().map(key) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

/// One label's `figure` by rising size. Of repeated runs it takes the median, or the lower of two.
pub fn curve(rows: &[Row], setting: &str, label: &str, figure: impl Fn(&Row) -> f64) -> Vec<(u64, f64)> {
    let own = rows.iter().filter(|row| row.label == label && row.setting() == setting);
    let mut points: Vec<_> = own.map(|row| (row.size_bytes, figure(row))).collect();
    points.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    points.chunk_by(|a, b| a.0 == b.0).map(|runs| runs[(runs.len() - 1) / 2]).collect()
}

/// An exact size in its largest whole unit.
pub fn short_size(bytes: u64) -> String {
    let step = (bytes.trailing_zeros() / 10).min(4);
    format!("{} {}", bytes >> (10 * step), ["B", "KiB", "MiB", "GiB", "TiB"][step as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_holds_rates_and_nearest_rank_percentiles() {
        let latencies = (1..=200).rev().map(Duration::from_millis).collect();
        let row = Row::new("cpu", "get", 5_000_000, 2, latencies, Duration::from_secs(4));
        assert_eq!((row.gb_per_s, row.requests_per_s), (0.25, 50.0));
        assert_eq!((row.p50_ms, row.p99_ms), (100.0, 198.0));
        assert_eq!(row.per_gb(3.0), 3.0);
    }

    #[test]
    fn sizes_are_shortened_without_rounding() {
        assert_eq!([4096, 1536, 32 << 20, 1000].map(short_size), ["4 KiB", "1536 B", "32 MiB", "1000 B"]);
    }
}
