//! Finding and reading records, whether they are in the database or in an archive.

use orch_core::{Seq, Timestamp};
use orch_record::{Head, LogError, StoredRecord};

use super::{RocksLog, database::Database};

impl RocksLog {
    /// [`orch_record::Log::read`], on this thread.
    pub fn read_blocking(
        &self,
        from: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredRecord>, LogError> {
        let in_database = |database: &Database, floor: Head| {
            let page = || database.page(from, self.last().records, max_bytes);
            (from >= floor.records).then(page).transpose()
        };
        if let Some(page) = self.above_floor(in_database)? {
            return Ok(page);
        }
        let block = self.archived_block(|after| after.records > from)?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for record in block.iter().skip_while(|record| record.number() < from) {
            page.push(record.clone());
            bytes += record.bytes().len();
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(page)
    }

    /// The number of the record that holds `seq`, or of the next record if none does yet.
    pub fn record_at_seq(&self, seq: Seq) -> Result<u64, LogError> {
        self.first_record_where(|after| after.next_seq > seq)
    }

    /// The number of the first record at or after `time`, or of the next record if there is none.
    pub fn record_at_time(&self, time: Timestamp) -> Result<u64, LogError> {
        self.first_record_where(|after| self.date_of(after) >= time)
    }

    /// Where the chain stood when it had this many records, which must not be more than it has.
    pub fn head_at(&self, records: u64) -> Result<Head, LogError> {
        let in_database = |database: &Database, floor: Head| match records {
            0 => Ok(Some(Head::default())),
            _ if records == floor.records => Ok(Some(floor)),
            _ if records < floor.records => Ok(None),
            _ => Ok(Some(database.record(records - 1)?.head())),
        };
        if let Some(head) = self.above_floor(in_database)? {
            return Ok(head);
        }
        match self.read_blocking(records - 1, 0) {
            Ok(page) => Ok(page.first().map(StoredRecord::head).unwrap_or_default()),
            Err(LogError::Gap(gap)) if gap.resumes.record == records => {
                let head = self.snapshot_head(records)?;
                if head.hash == gap.parent { Ok(head) } else { Err(LogError::Gap(gap)) }
            }
            Err(error) => self.oldest().ok().filter(|it| it.records == records).ok_or(error),
        }
    }

    pub(super) fn first_record_where(
        &self,
        reached: impl Fn(&Head) -> bool,
    ) -> Result<u64, LogError> {
        let in_database = |database: &Database, floor: Head| {
            if floor.records > 0 && reached(&floor) {
                return Ok(None);
            }
            let (mut low, mut high) = (floor.records, self.last().records);
            while low < high {
                let middle = low.midpoint(high);
                if reached(&database.record(middle)?.head()) {
                    high = middle;
                } else {
                    low = middle + 1;
                }
            }
            Ok(Some(low))
        };
        if let Some(number) = self.above_floor(in_database)? {
            return Ok(number);
        }
        let block = self.archived_block(&reached)?;
        let first = block.iter().find(|record| reached(&record.head()));
        Ok(first.map_or(self.archived().records, StoredRecord::number))
    }

    /// Reads from the database, and again if its floor rose meanwhile and the read failed.
    fn above_floor<T>(
        &self,
        read: impl Fn(&Database, Head) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        loop {
            let floor = self.archived();
            match self.reading(|database| read(database, floor)) {
                Err(_) if self.archived() != floor => {}
                outcome => return outcome,
            }
        }
    }
}
