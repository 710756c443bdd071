//! Answers that are dear to get, shared by the requests that want them at about the same time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Answer, in_time};

const ENTRIES_MAX: usize = 4;
/// An answer serves for so many times as long as it took to get, so cheap ones stay fresh.
const LIFE_PER_COST: u32 = 10;

type Fetch<V> = BoxFuture<'static, Answer<Arc<V>>>;

pub struct Recent<K, V>(Mutex<VecDeque<Entry<K, V>>>);

struct Entry<K, V> {
    key: K,
    answer: Option<WeakShared<Fetch<V>>>,
    /// It holds the answer for as long as that serves.
    keeper: AbortOnDropHandle<()>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Send + Sync + 'static> Recent<K, V> {
    /// `fetch` runs only if no answer for `key` is kept or on its way, and then goes on even if its asker leaves.
    /// `life` bounds how long its answer is kept. A failure is not kept.
    pub fn get(
        &self,
        key: K,
        life: RangeInclusive<Duration>,
        fetch: impl Future<Output = Answer<V>> + 'static,
    ) -> Shared<Fetch<V>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| !entry.keeper.is_finished());
        let found = entries.iter().find(|entry| entry.key == key);
        if let Some(answer) = found.and_then(|entry| entry.answer.as_ref()?.upgrade()) {
            return answer;
        }
        let (began, task) = (Instant::now(), spawn_local(in_time(fetch)));
        let fetch: Fetch<V> = Box::pin(async move { task.await?.map(Arc::new) });
        let answer = fetch.shared();
        let held = answer.clone();
        let keeper = spawn_local(async move {
            if held.clone().await.is_ok() {
                sleep((began.elapsed() * LIFE_PER_COST).clamp(*life.start(), *life.end())).await;
            }
            drop(held);
        });
        entries.truncate(ENTRIES_MAX - 1);
        entries.push_front(Entry { key, answer: answer.downgrade(), keeper: AbortOnDropHandle::new(keeper) });
        answer
    }
}
