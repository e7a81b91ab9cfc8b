//! What gives way on a disk that is short: always the namespace that holds the most, and nothing if
//! that one has nothing to give.

use std::{
    collections::{BTreeMap, BinaryHeap, VecDeque},
    path::PathBuf,
};

use orch_core::{AttemptId, Name};

use crate::{host::disk::Disk, journal::Kept, supervisor::surplus};

/// How many to free beyond those that are lacking.
const SPARE_INODES: u64 = 256;

#[derive(Default)]
pub(super) struct Size {
    pub bytes: u64,
    pub files: u64,
    pub streams: Vec<Stream>,
}

pub(super) struct Stream {
    pub path: PathBuf,
    /// Their sizes, oldest first.
    pub rotated: Vec<u64>,
}

pub(super) struct Holding<'a> {
    pub folder: &'a Kept,
    pub size: &'a Size,
    /// Its attempt is over, and not just now.
    pub may_go: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Folder(AttemptId),
    /// The oldest rotated files of a stream.
    Oldest {
        id: AttemptId,
        stream: PathBuf,
        bytes: u64,
    },
}

/// What a namespace holds, and what it can give, in turn. Each is a folder, or one rotated file.
#[derive(Default)]
struct Share<'a> {
    held: u64,
    surplus: VecDeque<Offer<'a>>,
    folders: VecDeque<Offer<'a>>,
    rotated: VecDeque<Offer<'a>>,
}

struct Offer<'a> {
    id: AttemptId,
    stream: Option<&'a PathBuf>,
    frees: u64,
}

/// `holdings` come oldest first. A namespace holds its volumes too, and they never go.
pub(super) fn plan<'a>(
    holdings: impl Iterator<Item = Holding<'a>>,
    volumes: &'a [(Option<Name>, Size)],
    disk: Disk,
) -> Vec<Piece> {
    let mut shares = shares(holdings, volumes, disk);
    let lacking = |bytes: u64| bytes.saturating_sub(disk.free_bytes);
    // A little more than is needed, or the next task would fill the disk again.
    let (needed, wanted, wanted_of_surplus) = match disk.has_inodes() {
        false => (disk.lacking_inodes, disk.lacking_inodes + SPARE_INODES, 0),
        true if disk.has_room() => (0, 0, lacking(disk.left_by_agent())),
        true => {
            (lacking(disk.floor()), lacking(disk.floor() / 4 * 5), lacking(disk.left_by_agent()))
        }
    };
    let mut by_size: BinaryHeap<_> = shares.iter().map(|it| it.held).zip(0..).collect();
    let (mut freed, mut surplus, mut more) = (0, Vec::new(), Vec::new());
    while let Some((held, position)) = by_size.pop() {
        let share: &mut Share = &mut shares[position];
        let (offer, taken) = match share.surplus.pop_front_if(|_| freed < wanted_of_surplus) {
            Some(offer) => (offer, &mut surplus),
            // The slack is not worth another namespace's output.
            None if freed >= wanted
                || (freed >= needed
                    && more.last().is_none_or(|it: &(usize, Offer)| it.0 != position)) =>
            {
                break;
            }
            None => match share.folders.pop_front().or_else(|| share.rotated.pop_front()) {
                Some(offer) => (offer, &mut more),
                None => break,
            },
        };
        freed += offer.frees;
        by_size.push((held.saturating_sub(offer.frees), position));
        taken.push((position, offer));
    }
    // Something else has filled the disk, and the loss would be for nothing.
    if freed < needed {
        more.clear();
    }
    let (mut pieces, mut trims) = (Vec::new(), BTreeMap::<_, u64>::new());
    for (_, Offer { id, stream, frees }) in surplus.into_iter().chain(more) {
        match stream {
            Some(stream) => *trims.entry((id, stream)).or_default() += frees,
            None => pieces.push(Piece::Folder(id)),
        }
    }
    let trims = trims.into_iter();
    pieces.extend(trims.map(|((id, it), bytes)| Piece::Oldest { id, stream: it.clone(), bytes }));
    pieces
}

/// In bytes, or in files on a disk that has run out of those.
fn shares<'a>(
    holdings: impl Iterator<Item = Holding<'a>>,
    volumes: &'a [(Option<Name>, Size)],
    disk: Disk,
) -> Vec<Share<'a>> {
    let (mut shares, counted) = (BTreeMap::<&Option<Name>, Share>::new(), surplus::counted_files());
    let amount = |size: &Size| if disk.has_inodes() { size.bytes } else { size.files };
    for (namespace, size) in volumes {
        shares.entry(namespace).or_default().held += amount(size);
    }
    for Holding { folder, size, may_go } in holdings {
        let (id, share) = (folder.id, shares.entry(&folder.namespace).or_default());
        let mut rest = amount(size);
        share.held += rest;
        for Stream { path, rotated } in size.streams.iter().filter(|_| disk.has_inodes()) {
            let beyond =
                if folder.is_uncounted { rotated.len().saturating_sub(counted) } else { 0 };
            let (beyond, within) = rotated.split_at(beyond);
            let offer = |bytes: &u64| Offer { id, stream: Some(path), frees: *bytes };
            share.surplus.extend(beyond.iter().map(offer));
            share.rotated.extend(within.iter().filter(|_| !may_go).map(offer));
            rest = rest.saturating_sub(beyond.iter().sum());
        }
        share.folders.extend(may_go.then_some(Offer { id, stream: None, frees: rest }));
    }
    shares.into_values().collect()
}

#[cfg(test)]
mod tests {
    use orch_core::{Generation, Timestamp};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// A namespace, the MiB that are not rotated output, files of 10 MiB, and whether it is over.
    type Folder = (&'static str, u64, usize, bool);

    /// Gives each piece's folder by position, with the MiB trimmed. The disk's floor is 50 MiB.
    fn planned(free: u64, has_inodes: bool, folders: &[Folder]) -> Vec<(u64, Option<u64>)> {
        let made = (0..).zip(folders).map(|(seq, &(namespace, other, files, may_go))| {
            let id = AttemptId { seq, generation: Generation(1) };
            let namespace = Name::new(namespace).ok();
            let streams = vec![Stream { path: "0.stdout".into(), rotated: vec![10 * MIB; files] }];
            let size = Size { bytes: (other + 10 * files as u64) * MIB, files: 200, streams };
            (Kept { id, namespace, is_uncounted: true, since: Timestamp(0) }, size, may_go)
        });
        let made: Vec<_> = made.collect();
        let holdings =
            made.iter().map(|(folder, size, may_go)| Holding { folder, size, may_go: *may_go });
        let (free_bytes, lacking_inodes) = (free * MIB, u64::from(!has_inodes));
        let pieces = plan(holdings, &[], Disk { bytes: 1000 * MIB, free_bytes, lacking_inodes });
        let brief = |piece| match piece {
            Piece::Folder(id) => (id.seq, None),
            Piece::Oldest { id, bytes, .. } => (id.seq, Some(bytes / MIB)),
        };
        pieces.into_iter().map(brief).collect()
    }

    #[test]
    fn the_namespace_that_holds_the_most_gives_its_oldest_folders() {
        let folders =
            [("a", 9, 0, true), ("b", 20, 0, true), ("b", 20, 0, true), ("b", 20, 0, true)];
        assert_eq!(planned(50, true, &folders), []);
        assert_eq!(planned(30, true, &folders), [(1, None), (2, None)]);
        assert_eq!(planned(500, false, &folders), [(1, None), (2, None)]);
    }

    #[test]
    fn running_work_pushes_out_only_its_own_namespaces_output() {
        assert_eq!(planned(40, true, &[("a", 90, 0, true), ("b", 800, 0, false)]), []);
        assert_eq!(planned(40, true, &[("a", 90, 0, true), ("b", 800, 2, false)]), [(1, Some(20))]);
        assert_eq!(planned(40, true, &[("a", 90, 0, true), ("a", 800, 2, false)]), [(0, None)]);
    }

    #[test]
    fn output_beyond_the_default_limits_goes_before_the_disk_is_full() {
        let folders = [("a", 0, 12, true), ("b", 5, 0, true), ("b", 0, 60, false)];
        assert_eq!(planned(100, true, &folders), []);
        assert_eq!(planned(75, true, &folders), [(2, Some(30))]);
    }

    #[test]
    fn a_volume_that_fills_the_disk_pushes_out_no_other_namespaces_output() {
        let size = |mib| Size { bytes: mib * MIB, ..Size::default() };
        let id = AttemptId { seq: 0, generation: Generation(1) };
        let folder =
            Kept { id, namespace: Name::new("a").ok(), is_uncounted: true, since: Timestamp(0) };
        let (output, disk) =
            (size(90), Disk { bytes: 1000 * MIB, free_bytes: 40 * MIB, lacking_inodes: 0 });
        for (owner, pieces) in [("a", vec![Piece::Folder(id)]), ("b", Vec::new())] {
            let holdings = [Holding { folder: &folder, size: &output, may_go: true }].into_iter();
            assert_eq!(plan(holdings, &[(Name::new(owner).ok(), size(800))], disk), pieces);
        }
    }

    #[test]
    fn nothing_goes_if_that_would_not_make_room() {
        assert_eq!(planned(0, true, &[("a", 1, 0, true), ("b", 30, 0, true)]), []);
    }
}
