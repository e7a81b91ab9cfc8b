//! Finds the intact records in RocksDB's write-ahead log, without RocksDB, which stops at a break
//! or skips the whole block around it. Each record lies there with its hash.

use std::{fs, path::Path};

use bytes::Bytes;
use orch_record::StoredRecord;

/// Each block begins with a header, also in the middle of a write.
const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;
/// The tag of a put, the length of its key, and the key's first byte.
const PUT_OF_A_RECORD: &[u8] = b"\x01\x09r";

/// Files that cannot be read show nothing.
pub(super) fn scan(folder: &Path, mut see: impl FnMut(StoredRecord)) {
    for (_, path) in super::files_ending(folder, ".log").unwrap_or_default() {
        let file = fs::read(path).unwrap_or_default();
        let blocks = file.chunks(BLOCK_BYTES).filter_map(|block| block.get(HEADER_BYTES..));
        let mut rest = Bytes::from(blocks.collect::<Vec<_>>().concat());
        while let Some(at) = rest.windows(3).position(|window| window == PUT_OF_A_RECORD) {
            rest = rest.slice(at + PUT_OF_A_RECORD.len()..);
            if let Some((record, end)) = record_at_start(&rest) {
                rest = rest.slice(end..);
                see(record);
            }
        }
    }
}

/// After the record's number comes the value's length, seven bits to a byte, and then the value.
fn record_at_start(row: &Bytes) -> Option<(StoredRecord, usize)> {
    let digits = row.get(8..)?;
    let digits = &digits[..=digits.iter().take(4).position(|byte| *byte < 0x80)?];
    let length = digits.iter().rfold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    let end = 8 + digits.len() + length;
    let (hash, bytes) = row.get(end - length..end)?.split_first_chunk::<32>()?;
    let record = StoredRecord::from_bytes(row.slice_ref(bytes)).ok()?;
    (record.head().hash.0 == *hash).then_some((record, end))
}
