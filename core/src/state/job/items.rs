//! The lists of items that sweeps name.

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{
    Hash, JobItemsStored, JobKey, Name, Seq, State,
    spec::{ItemPage, Items},
    state::{
        Job,
        apply::{Applied, require},
    },
};

pub(crate) type ItemLists = OrdMap<(JobKey, Hash), ItemList>;

/// As much of a list as has been stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ItemList {
    /// By their first rows.
    pages: OrdMap<u32, ItemPage>,
    pub rows: u32,
    pub bytes: u64,
    /// Of its last page.
    pub seq: Seq,
}

impl ItemList {
    pub fn pages(&self) -> impl Iterator<Item = &ItemPage> {
        self.pages.values()
    }

    pub fn width(&self) -> Option<u32> {
        self.pages().next().map(|page| page.width)
    }
}

impl Job {
    /// The lists that its versions name.
    pub fn item_lists(&self) -> impl Iterator<Item = Hash> {
        let groups = self.versions.iter().flat_map(|version| version.spec.groups.values());
        groups.filter_map(|group| Some(group.items.as_ref()?.list))
    }

    pub fn items_of(&self, version: u32, group: &Name) -> Option<&Items> {
        self.version(version)?.spec.groups.get(group)?.items.as_deref()
    }
}

impl State {
    pub fn item_lists(&self) -> impl Iterator<Item = (&(JobKey, Hash), &ItemList)> {
        self.item_lists.iter()
    }

    pub fn item_list(&self, job: &JobKey, list: Hash) -> Option<&ItemList> {
        self.item_lists.get(&(job.clone(), list))
    }

    /// None only if a restore has brought the job back without its list.
    pub fn item(&self, job: &JobKey, items: &Items, index: u32) -> Option<Vec<String>> {
        self.item_list(job, items.list)?.pages.get_prev(&index)?.1.row(index)
    }

    pub(crate) fn job_items_stored(&mut self, fact: &JobItemsStored) -> Applied {
        fact.forget.iter().for_each(|key| drop(self.item_lists.remove(key)));
        let page = &fact.page;
        let list = self.item_lists.entry((fact.job.clone(), page.list)).or_default();
        require(page.first == list.rows, "the page is not the list's next")?;
        list.rows += page.rows();
        list.bytes += page.values.0.len() as u64;
        list.seq = self.next_seq;
        list.pages.insert(page.first, page.clone());
        Ok(())
    }

    /// Drops those of these lists that the job no longer names.
    pub(crate) fn release_item_lists(&mut self, key: &JobKey, named_before: Vec<Hash>) {
        for list in named_before {
            if self.jobs.get(key).is_none_or(|job| job.item_lists().all(|own| own != list)) {
                self.item_lists.remove(&(key.clone(), list));
            }
        }
    }
}
