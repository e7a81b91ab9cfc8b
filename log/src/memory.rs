use std::sync::{Arc, Mutex};

use crate::{Head, Log, LogError, StoredRecord, unpoisoned};

/// A log that lasts as long as its last clone.
#[derive(Clone, Debug, Default)]
pub struct MemoryLog {
    records: Arc<Mutex<Vec<StoredRecord>>>,
}

fn head_of(records: &[StoredRecord]) -> Head {
    records.last().map(StoredRecord::head).unwrap_or_default()
}

impl Log for MemoryLog {
    async fn head(&self) -> Result<Head, LogError> {
        Ok(head_of(&unpoisoned(self.records.lock())))
    }

    async fn append(&self, record: &StoredRecord) -> Result<(), LogError> {
        let mut records = unpoisoned(self.records.lock());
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
        for record in unpoisoned(self.records.lock()).get(from as usize..).unwrap_or_default() {
            page.push(record.clone());
            bytes += record.bytes().len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(page)
    }
}
