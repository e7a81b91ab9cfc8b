//! The attempts that have ended here most recently, for a log that is restored and has forgotten
//! them. It is two files that take turns, and is not synced.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use orch_core::{
    AttemptId, AttemptStatus, Hash,
    protocol::{
        feed::Placement,
        restore_sync::{Question, Recollection},
    },
    spec::JobSpec,
};
use serde::{Deserialize, Serialize};

use super::{encode, frames, private_file, push};

const MAX_FILE_BYTES: u64 = 16 << 20;
/// Others are written again.
const REMEMBERED_SPECS: usize = 256;
/// What a page's events may take of a record, short of one more spec.
const PAGE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Spec(Hash, Arc<JobSpec>),
    Ended(Placement, AttemptStatus),
}

pub(crate) struct Past {
    path: PathBuf,
    /// With its length.
    file: Option<(File, u64)>,
    specs_in_file: BTreeSet<Hash>,
    /// The rest of the answer that this session is being given.
    pages: Option<VecDeque<Vec<Recollection>>>,
}

impl Past {
    pub(crate) fn in_folder(dir: &Path) -> Self {
        Past { path: dir.join("past"), file: None, specs_in_file: BTreeSet::new(), pages: None }
    }

    pub(crate) fn add(&mut self, ended: Vec<Recollection>) {
        if !ended.is_empty()
            && let Err(error) = self.append(ended)
        {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }

    fn append(&mut self, ended: Vec<Recollection>) -> io::Result<()> {
        if self.file.is_none() || self.specs_in_file.len() > REMEMBERED_SPECS {
            self.specs_in_file.clear();
        }
        let (mut file, length) = self.file.take().map_or_else(|| self.open(), Ok)?;
        let mut bytes = Vec::new();
        for Recollection { spec, attempts } in ended {
            for (placement, status) in attempts {
                if self.specs_in_file.insert(placement.spec_hash) {
                    push(&mut bytes, &Record::Spec(placement.spec_hash, spec.clone()));
                }
                push(&mut bytes, &Record::Ended(placement, status));
            }
        }
        file.write_all(&bytes)?;
        match length + bytes.len() as u64 {
            length if length < MAX_FILE_BYTES => self.file = Some((file, length)),
            _ => fs::rename(&self.path, self.path.with_extension("old"))?,
        }
        Ok(())
    }

    fn open(&self) -> io::Result<(File, u64)> {
        let file = private_file().append(true).open(&self.path)?;
        let length = file.metadata()?.len();
        Ok((file, length))
    }

    /// The next page of the answer, oldest attempts first. It is empty at the end.
    pub(crate) fn answer(
        &mut self,
        question: &Question,
        claimed: impl FnOnce() -> Vec<Recollection>,
    ) -> Vec<Recollection> {
        let mut pages = self.pages.take().unwrap_or_else(|| {
            let mut attempts = BTreeMap::new();
            for Recollection { spec, attempts: of_spec } in self.read().into_iter().chain(claimed())
            {
                for attempt in of_spec.into_iter().filter(|it| question.is_about(it.0.attempt)) {
                    attempts.insert(attempt.0.attempt, (spec.clone(), attempt));
                }
            }
            paged(attempts.into_values())
        });
        let page = pages.pop_front().unwrap_or_default();
        self.pages = Some(pages);
        page
    }

    pub(crate) fn is_answering(&self) -> bool {
        self.pages.is_some()
    }

    pub(crate) fn attempts(&self) -> BTreeSet<AttemptId> {
        self.read().iter().flat_map(|it| &it.attempts).map(|(it, _)| it.attempt).collect()
    }

    pub(crate) fn session_closed(&mut self) {
        self.pages = None;
    }

    pub(crate) fn read(&self) -> Vec<Recollection> {
        let (mut specs, mut ended) = (BTreeMap::new(), Vec::new());
        for path in [self.path.with_extension("old"), self.path.clone()] {
            let bytes = fs::read(path).unwrap_or_default();
            for record in frames::read(&bytes).0.into_iter().flat_map(rmp_serde::from_slice) {
                match record {
                    Record::Spec(hash, spec) => drop(specs.insert(hash, spec)),
                    Record::Ended(placement, status) => {
                        let spec = specs.get(&placement.spec_hash).cloned();
                        let attempts = vec![(placement, status)];
                        ended.extend(spec.map(|spec| Recollection { spec, attempts }));
                    }
                }
            }
        }
        ended
    }
}

fn paged(
    attempts: impl Iterator<Item = (Arc<JobSpec>, (Placement, AttemptStatus))>,
) -> VecDeque<Vec<Recollection>> {
    let (mut pages, mut page, mut bytes) = (VecDeque::new(), Vec::<Recollection>::new(), 0);
    for (spec, attempt) in attempts {
        bytes += encode(&attempt).len();
        match page.last_mut().filter(|last| last.attempts[0].0.spec_hash == attempt.0.spec_hash) {
            Some(last) => last.attempts.push(attempt),
            None => {
                bytes += encode(&spec).len();
                page.push(Recollection { spec, attempts: vec![attempt] });
            }
        }
        if bytes >= PAGE_BYTES {
            pages.push_back(std::mem::take(&mut page));
            bytes = 0;
        }
    }
    pages.push_back(page);
    pages
}
