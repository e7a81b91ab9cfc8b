//! Users' commands on their way to the leader. Namespaces take turns, so that a flood from one
//! delays another's command by one of its own.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

use orch_core::{Name, model::limits::has_room};
use tokio::sync::Notify;

/// None for what is of the whole cluster.
type Line = Option<Name>;

/// For one taker.
pub(crate) struct FairQueue<T> {
    limit: usize,
    lines: Mutex<Lines<T>>,
    pushed: Notify,
}

struct Lines<T> {
    /// None is empty.
    waiting: HashMap<Line, VecDeque<T>>,
    turns: VecDeque<Line>,
    total: usize,
    is_closed: bool,
}

impl<T> FairQueue<T> {
    pub(crate) fn new(limit: usize) -> Self {
        let lines =
            Lines { waiting: HashMap::new(), turns: VecDeque::new(), total: 0, is_closed: false };
        FairQueue { limit, lines: Mutex::new(lines), pushed: Notify::new() }
    }

    fn lines(&self) -> MutexGuard<'_, Lines<T>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn len(&self) -> usize {
        self.lines().total
    }

    /// False if there is no room. A queue that is closed drops the item.
    pub(crate) fn push(&self, line: Line, item: T) -> bool {
        let lines = &mut *self.lines();
        let own = lines.waiting.get(&line).map_or(0, VecDeque::len);
        let has_room = has_room(lines.total as u64, self.limit as u64, [own as u64].into_iter());
        if has_room && !lines.is_closed {
            lines.turns.extend((own == 0).then(|| line.clone()));
            lines.waiting.entry(line).or_default().push_back(item);
            lines.total += 1;
            self.pushed.notify_one();
        }
        has_room
    }

    pub(crate) fn try_pop(&self) -> Option<T> {
        let lines = &mut *self.lines();
        let line = lines.turns.pop_front()?;
        let waiting = lines.waiting.get_mut(&line)?;
        let item = waiting.pop_front();
        match waiting.is_empty() {
            true => drop(lines.waiting.remove(&line)),
            false => lines.turns.push_back(line),
        }
        lines.total -= 1;
        item
    }

    /// Safe to cancel.
    pub(crate) async fn pop(&self) -> T {
        loop {
            if let Some(item) = self.try_pop() {
                return item;
            }
            self.pushed.notified().await;
        }
    }

    /// Drops all that waits, or ever will.
    pub(crate) fn close(&self) {
        self.lines().is_closed = true;
        while self.try_pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_fills_the_queue_leaves_others_their_room_and_their_turn() {
        let (queue, flooder) = (FairQueue::new(200), Some(Name::DEFAULT));
        assert!((0..200).all(|number| queue.push(flooder.clone(), number)));
        assert!(!queue.push(flooder, 200));
        assert!(queue.push(None, 1000) && queue.push(None, 1001));
        let first: Vec<_> = std::iter::from_fn(|| queue.try_pop()).take(6).collect();
        assert_eq!(first, [0, 1000, 1, 1001, 2, 3]);
        assert_eq!(queue.len(), 196);
    }
}
