//! Work that several clients share. It goes on for as long as one of them waits for it.

use std::{collections::HashMap, hash::Hash};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;

pub struct Flights<K, T>(Mutex<HashMap<K, WeakShared<BoxFuture<'static, T>>>>);

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone> Flights<K, T> {
    /// The flight under this key, or else `work` as a new one.
    pub fn join(
        &self,
        key: K,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Shared<BoxFuture<'static, T>> {
        let mut flights = self.0.lock();
        flights.retain(|_, flight| flight.upgrade().is_some());
        flights.get(&key).and_then(WeakShared::upgrade).unwrap_or_else(|| {
            let flight = work.boxed().shared();
            flights.extend(flight.downgrade().map(|weak| (key, weak)));
            flight
        })
    }

    /// Whoever comes later begins another.
    pub fn close(&self, key: &K) {
        self.0.lock().remove(key);
    }
}
