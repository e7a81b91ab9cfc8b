//! Sizes in order, among which the first that is small enough is found without a look at the rest.
//!
//! It is a B-tree whose nodes know the least sizes below them: those that no other undercuts in
//! every part. A test that any smaller size passes too is passed below a node only if one of those
//! passes it.

use orch_core::{Load, Millis};

const MAX_CHILDREN: usize = 16;
/// A group with more kinds of device is compared by the first of them.
const DEVICE_KINDS: usize = 2;
const AMOUNTS: usize = 3 + DEVICE_KINDS;

/// What one instance needs, how many are needed at once, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size {
    pub each: [u64; AMOUNTS],
    pub count: u64,
    pub lasts: Millis,
}

impl Size {
    pub(super) const ANY: Size =
        Size { each: [u64::MAX; AMOUNTS], count: u64::MAX, lasts: Millis(u64::MAX) };

    /// Any number of `load`, for any time. Only the kinds of device that `like` has count.
    pub(super) fn of(load: &Load, like: &Load) -> Size {
        let devices = like
            .device_millis
            .keys()
            .map(|kind| load.device_millis.get(kind).copied().unwrap_or(0));
        let mut amounts = load.resources.amounts().into_iter().chain(devices);
        Size { each: std::array::from_fn(|_| amounts.next().unwrap_or(0)), ..Size::ANY }
    }

    pub(super) fn fits_in(&self, other: &Size) -> bool {
        self.each.iter().zip(&other.each).all(|(own, other)| own <= other)
            && self.count <= other.count
            && self.lasts <= other.lasts
    }

    /// Whether all its instances together fit in one of `total`.
    pub(super) fn adds_up_within(&self, total: &Size) -> bool {
        self.each.iter().zip(&total.each).all(|(own, all)| own.saturating_mul(self.count) <= *all)
    }
}

pub(super) struct Line<K> {
    root: Node<K>,
    /// How many levels lie between the root's children and the entries.
    height: u32,
}

/// An entry has its own size and no children.
struct Node<K> {
    /// No key below it is lower. None only in a root.
    first: Option<K>,
    least: Vec<Size>,
    children: Vec<Node<K>>,
}

impl<K> Default for Line<K> {
    fn default() -> Self {
        Line { root: Node { first: None, least: Vec::new(), children: Vec::new() }, height: 0 }
    }
}

impl<K: Ord + Clone> Line<K> {
    pub(super) fn is_empty(&self) -> bool {
        self.root.children.is_empty()
    }

    /// The key must be new.
    pub(super) fn insert(&mut self, key: K, size: Size) {
        if let Some(half) = self.root.insert(self.height, key, size) {
            let rest = std::mem::take(&mut self.root.children);
            (self.root, self.height) = (Node::over(vec![Node::over(rest), half]), self.height + 1);
        }
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.root.remove(self.height, key);
        if self.is_empty() {
            *self = Line::default();
        }
    }

    /// What `passes` a size must pass every smaller one.
    pub(super) fn first(&self, passes: impl Fn(&Size) -> bool) -> Option<&K> {
        self.first_entry(passes).map(|(key, _)| key)
    }

    /// Goes on from the first that passes to ever shorter ones, while `yields` lets the one in
    /// hand give way to the next.
    pub(super) fn shortest(
        &self,
        passes: impl Fn(&Size) -> bool,
        yields: impl Fn(&K, &K) -> bool,
    ) -> Option<&K> {
        let mut found = self.first_entry(&passes)?;
        while let Some(next) = self.first_entry(|size| size.lasts < found.1.lasts && passes(size))
            && yields(found.0, next.0)
        {
            found = next;
        }
        Some(found.0)
    }

    fn first_entry(&self, passes: impl Fn(&Size) -> bool) -> Option<(&K, &Size)> {
        let mut node = Some(&self.root).filter(|root| root.least.iter().any(&passes))?;
        while !node.children.is_empty() {
            node = node.children.iter().find(|child| child.least.iter().any(&passes))?;
        }
        node.first.as_ref().zip(node.least.first())
    }
}

impl<K: Ord + Clone> Node<K> {
    fn over(children: Vec<Node<K>>) -> Self {
        let mut least = Vec::new();
        children.iter().flat_map(|child| &child.least).for_each(|size| note(&mut least, size));
        Node { first: children.first().and_then(|child| child.first.clone()), least, children }
    }

    fn after(&self, key: &K) -> usize {
        self.children.partition_point(|child| child.first.as_ref() <= Some(key))
    }

    /// Gives its second half, if it has grown too large.
    fn insert(&mut self, height: u32, key: K, size: Size) -> Option<Node<K>> {
        note(&mut self.least, &size);
        let at = self.after(&key);
        if at == 0 {
            self.first = Some(key.clone());
        }
        if height == 0 {
            self.children
                .insert(at, Node { first: Some(key), least: vec![size], children: Vec::new() });
        } else if let Some(half) = self.children[at.saturating_sub(1)].insert(height - 1, key, size)
        {
            self.children.insert(at.max(1), half);
        }
        (self.children.len() > MAX_CHILDREN).then(|| {
            let half = self.children.split_off(MAX_CHILDREN / 2);
            *self = Node::over(std::mem::take(&mut self.children));
            Node::over(half)
        })
    }

    /// Gives the size that is no longer among its least.
    fn remove(&mut self, height: u32, key: &K) -> Option<Size> {
        let at = self.after(key).checked_sub(1)?;
        let child = &mut self.children[at];
        let gone = match height {
            0 if child.first.as_ref() == Some(key) => child.least.pop(),
            0 => None,
            _ => child.remove(height - 1, key),
        }?;
        if child.least.is_empty() {
            self.children.remove(at);
        }
        self.least.swap_remove(self.least.iter().position(|it| *it == gone)?);
        let below = self.children.iter().flat_map(|child| &child.least);
        below.filter(|size| gone.fits_in(size)).for_each(|size| note(&mut self.least, size));
        (!self.least.contains(&gone)).then_some(gone)
    }
}

fn note(least: &mut Vec<Size>, size: &Size) {
    if !least.iter().any(|other| other.fits_in(size)) {
        least.retain(|other| !size.fits_in(other));
        least.push(*size);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_finds_what_a_look_at_every_entry_finds() {
        let mut seed = 1_u64;
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % limit
        };
        let (mut line, mut all) = (Line::default(), BTreeMap::new());
        for _ in 0..20_000 {
            let mut size =
                || Size { each: [below(9), below(9), 0, 0, 0], count: below(4), ..Size::ANY };
            let (size, room, key) = (size(), size(), below(2000));
            match all.remove(&key) {
                Some(_) => line.remove(&key),
                None => line.insert(key, *all.entry(key).or_insert(size)),
            }
            let expected = all.iter().find(|(_, size)| size.fits_in(&room)).map(|(key, _)| key);
            assert_eq!(line.first(|size| size.fits_in(&room)), expected);
        }
    }
}
