use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Head, Log, LogError, StoredRecord};

/// A log that lasts as long as its last clone.
#[derive(Clone, Debug, Default)]
pub struct MemoryLog {
    records: Arc<Mutex<Vec<StoredRecord>>>,
}

impl MemoryLog {
    fn lock(&self) -> MutexGuard<'_, Vec<StoredRecord>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn head_of(records: &[StoredRecord]) -> Head {
    records.last().map(StoredRecord::head).unwrap_or_default()
}

impl Log for MemoryLog {
    async fn head(&self) -> Result<Head, LogError> {
        Ok(head_of(&self.lock()))
    }

    async fn append(&self, record: &StoredRecord) -> Result<(), LogError> {
        let mut records = self.lock();
        let head = head_of(&records);
        if record.follows(&head).is_ok() {
            records.push(record.clone());
        } else if records.get(record.number() as usize) != Some(record) {
            return Err(LogError::Conflict { number: record.number(), records: head.records });
        }
        Ok(())
    }

    async fn read(&self, from: u64, max_bytes: usize) -> Result<Vec<StoredRecord>, LogError> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for record in self.lock().get(from as usize..).unwrap_or_default() {
            page.push(record.clone());
            bytes += record.bytes().len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(page)
    }
}
