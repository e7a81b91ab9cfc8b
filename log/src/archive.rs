//! An archive: a run of records in one compressed file that never changes.
//!
//! The file is a line that names the format, blocks of records, an index of the blocks, and the
//! index's length and checksum. Any record can so be read for the cost of one block.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use orch_core::{Hash, model::limits::MAX_RECORD_BYTES};
use orch_record::{Head, LogError, StoredRecord};
use serde::{Deserialize, Serialize};

use crate::io_error;

const FIRST_LINE: &[u8] = b"orch archive, format 1\n";
/// Before compression. A block ends with the record that takes it past this.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;
const MAX_BLOCK_BYTES: usize = 2 * (BLOCK_BYTES + MAX_RECORD_BYTES);
const TRAILER_BYTES: u64 = 8 + 32;
pub(crate) const COMPRESSION_LEVEL: i32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    /// Where the chain stands before the first record.
    start: Head,
    blocks: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    offset: u64,
    bytes: u32,
    checksum: Hash,
    end: Head,
    /// Known only to [`Archive::scan`], whose blocks need not be next to each other.
    #[serde(skip)]
    start: Option<Head>,
}

pub(crate) struct ArchiveWriter {
    file: File,
    offset: u64,
    index: Index,
    /// The records of the next block, and their size.
    block: (Vec<StoredRecord>, usize),
}

impl ArchiveWriter {
    pub(crate) fn create(path: &Path, start: Head) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.write_all(FIRST_LINE)?;
        let index = Index { start, blocks: Vec::new() };
        Ok(ArchiveWriter {
            file,
            offset: FIRST_LINE.len() as u64,
            index,
            block: Default::default(),
        })
    }

    pub(crate) fn add(&mut self, record: &StoredRecord) -> io::Result<()> {
        self.block.0.push(record.clone());
        self.block.1 += record.bytes().len();
        if self.block.1 >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> io::Result<()> {
        let (records, _) = std::mem::take(&mut self.block);
        let Some(last) = records.last() else { return Ok(()) };
        let block = zstd::bulk::compress(&StoredRecord::framed(&records), COMPRESSION_LEVEL)?;
        self.file.write_all(&block)?;
        let (bytes, checksum) = (block.len() as u32, Hash::of(&block));
        let (offset, end) = (self.offset, last.head());
        self.index.blocks.push(Block { offset, bytes, checksum, end, start: None });
        self.offset += u64::from(bytes);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.end_block()?;
        let index = rmp_serde::to_vec_named(&self.index).expect("an index always encodes");
        let length = (index.len() as u64).to_be_bytes();
        self.file.write_all(&[&index[..], &length, &Hash::of(&index).0].concat())?;
        self.file.sync_all()
    }
}

pub(crate) struct Archive {
    path: PathBuf,
    file: File,
    index: Index,
}

impl Archive {
    pub(crate) fn open(path: &Path) -> Result<Self, LogError> {
        let file = File::open(path).map_err(|error| io_error(path, error))?;
        let index = read_index(&file).map_err(|error| LogError::archive(path, error))?;
        Ok(Archive { path: path.into(), file, index })
    }

    /// For a file without its index: the blocks that still decompress to records. They have no
    /// checksums, so the last record of each is to be trusted only if something names its hash.
    pub(crate) fn scan(path: &Path) -> io::Result<Self> {
        let (file, bytes) = (File::open(path)?, std::fs::read(path)?);
        let magic = zstd::zstd_safe::MAGICNUMBER.to_le_bytes();
        let block_at = |offset: usize| {
            let rest = Some(&bytes[offset..]).filter(|rest| rest.starts_with(&magic))?;
            let frame = rest.get(..zstd::zstd_safe::find_frame_compressed_size(rest).ok()?)?;
            let records = records_in(frame).ok()?;
            let (start, end) = (Some(records.first()?.start()), records.last()?.head());
            let (bytes, checksum) = (frame.len() as u32, Hash::of(frame));
            Some(Block { offset: offset as u64, bytes, checksum, end, start })
        };
        let (mut blocks, mut offset) = (Vec::new(), 0);
        while offset < bytes.len() {
            let block = block_at(offset);
            offset += block.as_ref().map_or(1, |block| block.bytes as usize);
            blocks.extend(block);
        }
        let start = blocks.first().and_then(|block| block.start).unwrap_or_default();
        Ok(Archive { path: path.into(), file, index: Index { start, blocks } })
    }

    /// Where the chain stands after each block.
    pub(crate) fn block_ends(&self) -> impl Iterator<Item = Head> {
        self.index.blocks.iter().map(|block| block.end)
    }

    pub(crate) fn start(&self) -> Head {
        self.index.start
    }

    pub(crate) fn end(&self) -> Head {
        self.index.blocks.last().map_or(self.index.start, |block| block.end)
    }

    /// The records of the first block after which the chain has `reached` something, if any.
    pub(crate) fn block_where(
        &self,
        reached: impl Fn(&Head) -> bool,
    ) -> Result<Vec<StoredRecord>, LogError> {
        let blocks = &self.index.blocks;
        let at = blocks.partition_point(|block| !reached(&block.end));
        let Some(block) = blocks.get(at) else { return Ok(Vec::new()) };
        let before = at.checked_sub(1).map_or(self.index.start, |before| blocks[before].end);
        let before = block.start.unwrap_or(before);
        self.read_block(&before, block).map_err(|problem| {
            let (first, last) = (before.next_seq, block.end.next_seq.saturating_sub(1));
            LogError::archive(&self.path, format!("seq {first} to {last}: {problem}"))
        })
    }

    /// Reads every record, and checks the chain from the start to the end.
    pub(crate) fn verify(&self) -> Result<(), LogError> {
        let mut ends = self.block_ends();
        ends.try_for_each(|end| self.block_where(|head| head.records >= end.records).map(drop))
    }

    fn read_block(&self, before: &Head, block: &Block) -> io::Result<Vec<StoredRecord>> {
        let compressed = read_at(&self.file, block.offset, block.bytes.into())?;
        if Hash::of(&compressed) != block.checksum {
            return Err(io::Error::other("their block does not match its checksum"));
        }
        let records = records_in(&compressed)?;
        let step = |head, record: &StoredRecord| record.follows(&head).ok().map(|()| record.head());
        if records.iter().try_fold(*before, step) != Some(block.end) {
            return Err(io::Error::other("the hash chain breaks among them"));
        }
        Ok(records)
    }
}

fn records_in(block: &[u8]) -> io::Result<Vec<StoredRecord>> {
    let frames = zstd::bulk::decompress(block, MAX_BLOCK_BYTES)?;
    StoredRecord::unframed(Bytes::from(frames)).map_err(io::Error::other)
}

fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    if offset.saturating_add(length) > file.metadata()?.len() {
        return Err(io::Error::other("the file is cut short"));
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn read_index(file: &File) -> io::Result<Index> {
    if read_at(file, 0, FIRST_LINE.len() as u64)? != FIRST_LINE {
        return Err(io::Error::other("it does not begin as an archive of this release does"));
    }
    let index_end = file.metadata()?.len().saturating_sub(TRAILER_BYTES);
    let trailer = read_at(file, index_end, TRAILER_BYTES)?;
    let (length, checksum) = trailer.split_first_chunk().expect("it was read whole");
    let length = u64::from_be_bytes(*length);
    let index = index_end.checked_sub(length).map(|at| read_at(file, at, length)).transpose()?;
    let index = index.filter(|index| Hash::of(index).0 == *checksum);
    let index = index.ok_or_else(|| io::Error::other("its index is cut short or changed"))?;
    rmp_serde::from_slice(&index).map_err(io::Error::other)
}
