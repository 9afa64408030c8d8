//! Chooses a path for each segment, from what this machine has lately done with others of its size.
//!
//! A path's cost is the time it is expected to take, queue included. The CPU's cost also counts the
//! core time it takes from everything else, which matters more the busier the cores are. So small
//! segments avoid the GPU's round trip, large ones spare the cores, a growing queue sends work the
//! other way, and a GPU that another program slows down gets less. The path that loses is tried now
//! and then, for about a hundredth of the time, to notice when it is better again.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::time::{ClockId, clock_gettime};

use crate::{memory::staging::SEGMENT_BYTES, types::report::Path};

/// Segments up to this size count as this size: their cost is nearly all overhead.
const SMALLEST_BYTES: usize = 4 << 10;
const SIZE_CLASSES: usize = (SEGMENT_BYTES / SMALLEST_BYTES).ilog2() as usize + 1;
/// The losing path is tried after this many times its own cost, and at least this often.
const RETRY_COSTS: f64 = 100.0;
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// An estimate is an average of about this many samples, and of no more than this much time.
const MEMORY_SAMPLES: f64 = 8.0;
const MEMORY: Duration = Duration::from_secs(1);
const LOAD_PERIOD: Duration = Duration::from_millis(50);
const EASY_LOAD: f64 = 0.5;
/// Plain bodies are read, decoded and checked in less, and those of a lens are not.
const LIGHT_CORE_SECONDS_PER_BYTE: f64 = 2e-9;

pub(crate) struct Router {
    cores: f64,
    state: Mutex<State>,
}

struct State {
    paths: [PathState; 2],
    /// Core time for a byte on the CPU path.
    core_seconds_per_byte: Estimate,
    /// The share of all cores that this process uses.
    load: f64,
    load_sample: (Instant, Duration),
}

#[derive(Default)]
struct PathState {
    /// The time a segment takes once started, for each size class.
    seconds_per_byte: [Estimate; SIZE_CLASSES],
    last_chosen: [Option<Instant>; SIZE_CLASSES],
    /// Bytes that have been sent there and not started.
    waiting_bytes: usize,
    /// The time for which each waiting byte delays those behind it.
    drain_seconds_per_byte: Estimate,
}

#[derive(Default, Clone, Copy)]
struct Estimate {
    value: f64,
    updated: Option<Instant>,
}

impl Estimate {
    fn learn(&mut self, sample: f64, now: Instant) {
        let staleness = self.updated.map_or(1.0, |then| (now - then).div_duration_f64(MEMORY));
        // One hiccup must not turn the router; a lasting change passes this within a few samples.
        let sample = if self.updated.is_some() { sample.min(4.0 * self.value) } else { sample };
        self.value += (sample - self.value) * staleness.clamp(1.0 / MEMORY_SAMPLES, 1.0);
        self.updated = Some(now);
    }
}

fn size_class(bytes: usize) -> (usize, f64) {
    let counted = bytes.clamp(SMALLEST_BYTES, SEGMENT_BYTES);
    (counted.div_ceil(SMALLEST_BYTES).next_power_of_two().ilog2() as usize, counted as f64)
}

fn process_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Router {
    pub fn new(cores: usize) -> Self {
        let state = State {
            paths: Default::default(),
            core_seconds_per_byte: Estimate::default(),
            load: 0.0,
            load_sample: (Instant::now(), process_cpu_time()),
        };
        Self { cores: cores as f64, state: Mutex::new(state) }
    }

    /// With a recent `load`.
    fn state_at(&self, now: Instant) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let (sampled, used) = state.load_sample;
        if now - sampled > LOAD_PERIOD {
            state.load_sample = (now, process_cpu_time());
            state.load = (state.load_sample.1.saturating_sub(used).div_duration_f64(now - sampled)
                / self.cores)
                .min(1.0);
        }
        state
    }

    pub fn choose(&self, bytes: usize) -> Path {
        let now = Instant::now();
        self.state_at(now).choose(bytes, now)
    }

    /// Whether most cores are idle, and this work is light for them.
    pub fn is_cpu_at_ease(&self) -> bool {
        self.state_at(Instant::now()).is_cpu_at_ease()
    }

    pub fn enqueue(&self, path: Path, bytes: usize) {
        self.state.lock().paths[path as usize].waiting_bytes += bytes;
    }

    pub fn set_queue(&self, path: Path, bytes: usize) {
        self.state.lock().paths[path as usize].waiting_bytes = bytes;
    }

    pub fn dequeue(&self, path: Path, bytes: usize) {
        self.state.lock().paths[path as usize].waiting_bytes -= bytes;
    }

    /// Learns from a batch of segments that took `latency` and kept one of `lanes` for `occupied`.
    pub fn learn_gpu(&self, sizes: &[usize], latency: Duration, occupied: Duration, lanes: usize) {
        let now = Instant::now();
        let gpu = &mut self.state.lock().paths[Path::Gpu as usize];
        sizes.iter().for_each(|&bytes| gpu.learn(bytes, latency, now));
        // A queue drains in large batches, so small ones say little about its pace.
        let bytes = sizes.iter().sum::<usize>().max(SEGMENT_BYTES);
        gpu.drain_seconds_per_byte.learn(occupied.as_secs_f64() / (bytes * lanes) as f64, now);
    }

    pub fn learn_cpu(&self, bytes: usize, latency: Duration, core_time: Duration) {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.core_seconds_per_byte.learn(core_time.as_secs_f64() / size_class(bytes).1, now);
        let drain = state.core_seconds_per_byte.value / self.cores;
        let cpu = &mut state.paths[Path::Cpu as usize];
        cpu.learn(bytes, latency, now);
        cpu.drain_seconds_per_byte.value = drain;
    }

    /// The cost, in seconds, that a full segment is expected to have on a path.
    pub fn full_segment_cost(&self, path: Path) -> Option<f64> {
        self.state.lock().cost(path, SEGMENT_BYTES)
    }
}

impl PathState {
    fn learn(&mut self, bytes: usize, latency: Duration, now: Instant) {
        let (class, counted_bytes) = size_class(bytes);
        self.seconds_per_byte[class].learn(latency.as_secs_f64() / counted_bytes, now);
    }
}

impl State {
    fn is_cpu_at_ease(&self) -> bool {
        self.load < EASY_LOAD && self.core_seconds_per_byte.value < LIGHT_CORE_SECONDS_PER_BYTE
    }

    fn cost(&self, path: Path, bytes: usize) -> Option<f64> {
        let (class, counted_bytes) = size_class(bytes);
        let known = &self.paths[path as usize];
        let work = known.seconds_per_byte[class];
        let wait = known.waiting_bytes as f64 * known.drain_seconds_per_byte.value;
        let taken_from_others = match path {
            Path::Cpu => self.load.powi(2) * self.core_seconds_per_byte.value,
            Path::Gpu => 0.0,
        };
        work.updated.map(|_| wait + (work.value + taken_from_others) * counted_bytes)
    }

    fn choose(&mut self, bytes: usize, now: Instant) -> Path {
        let (class, _) = size_class(bytes);
        let (best, other, other_cost) = match Path::ALL.map(|path| self.cost(path, bytes)) {
            [Some(cpu), Some(gpu)] if gpu < cpu => (Path::Gpu, Path::Cpu, cpu),
            [Some(_), Some(gpu)] => (Path::Cpu, Path::Gpu, gpu),
            [None, Some(gpu)] => (Path::Gpu, Path::Cpu, gpu),
            [cpu, None] => (Path::Cpu, Path::Gpu, cpu.unwrap_or(0.0)),
        };
        let retry_seconds = LONGEST_RETRY.as_secs_f64().min(RETRY_COSTS * other_cost);
        let last_tried = self.paths[other as usize].last_chosen[class];
        let path = if last_tried.is_none_or(|then| (now - then).as_secs_f64() > retry_seconds) {
            other
        } else {
            best
        };
        self.paths[path as usize].last_chosen[class] = Some(now);
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine with made-up speeds, on a made-up clock.
    struct Machine {
        state: State,
        now: Instant,
        round_trip_seconds: f64,
    }

    impl Machine {
        fn new(load: f64) -> Self {
            let mut state = Router::new(16).state.into_inner();
            state.load = load;
            Self { state, now: Instant::now(), round_trip_seconds: 0.001 }
        }

        /// The GPU's share of the last half of 4,000 segments.
        fn gpu_share(&mut self, bytes: usize) -> f64 {
            let core_seconds_per_byte = 4e-9;
            let on_gpu = (0..4000).filter(|&round| {
                let path = self.state.choose(bytes, self.now);
                let seconds = match path {
                    Path::Gpu => self.round_trip_seconds + bytes as f64 / 20e9,
                    Path::Cpu => core_seconds_per_byte * (bytes as f64 / 16.0).max(bytes.min(65536) as f64),
                };
                self.now += Duration::from_secs_f64(seconds);
                self.state.paths[path as usize].learn(bytes, Duration::from_secs_f64(seconds), self.now);
                self.state.core_seconds_per_byte.learn(core_seconds_per_byte, self.now);
                path == Path::Gpu && round >= 2000
            });
            on_gpu.count() as f64 / 2000.0
        }
    }

    #[test]
    fn small_work_goes_to_the_cpu_and_large_work_spares_busy_cores() {
        assert!(Machine::new(0.7).gpu_share(4096) < 0.01);
        assert!(Machine::new(0.7).gpu_share(SEGMENT_BYTES) > 0.99);
        assert!(Machine::new(0.7).gpu_share(1 << 20) > 0.99);
        assert!(Machine::new(0.0).gpu_share(1 << 20) < 0.01, "idle cores are quicker, and free");
    }

    #[test]
    fn it_leaves_a_gpu_that_is_taken_and_returns_when_it_is_free() {
        let mut machine = Machine::new(0.7);
        assert!(machine.gpu_share(SEGMENT_BYTES) > 0.99);
        machine.round_trip_seconds = 0.03;
        assert!(machine.gpu_share(SEGMENT_BYTES) < 0.01);
        machine.round_trip_seconds = 0.001;
        machine.gpu_share(SEGMENT_BYTES);
        assert!(machine.gpu_share(SEGMENT_BYTES) > 0.99);
    }

    #[test]
    fn a_burst_does_not_all_go_to_the_path_that_is_still_unknown() {
        for known in Path::ALL {
            let Machine { mut state, now, .. } = Machine::new(0.7);
            state.paths[known as usize].learn(SEGMENT_BYTES, Duration::from_millis(2), now);
            let later = |round| now + Duration::from_micros(round);
            assert_eq!(
                (0..100).filter(|&round| state.choose(SEGMENT_BYTES, later(round)) != known).count(),
                1
            );
        }
    }

    #[test]
    fn only_idle_cores_with_light_work_are_at_ease() {
        for (load, seconds_per_byte, is_at_ease) in
            [(0.3, 1e-9, true), (0.7, 1e-9, false), (0.3, 1e-8, false)]
        {
            let Machine { mut state, now, .. } = Machine::new(load);
            state.core_seconds_per_byte.learn(seconds_per_byte, now);
            assert_eq!(state.is_cpu_at_ease(), is_at_ease);
        }
    }

    #[test]
    fn a_long_queue_sends_work_the_other_way() {
        for (full, bytes, share) in [(Path::Gpu, SEGMENT_BYTES, 0.0), (Path::Cpu, 4096, 1.0)] {
            let mut machine = Machine::new(0.7);
            let path = &mut machine.state.paths[full as usize];
            path.drain_seconds_per_byte.value = 1e-10;
            path.waiting_bytes = 512 << 20;
            assert!((machine.gpu_share(bytes) - share).abs() < 0.01, "{full:?}");
        }
    }
}
