use std::{fs, io::Write};

use super::*;

fn download(file: File, is_whole: bool) -> Download {
    Download { file, is_whole, ended: CancellationToken::new() }
}

#[test]
fn a_declared_size_takes_no_memory_and_an_ended_task_no_time() {
    let (root, mut file) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(4 << 30);
    header.set_cksum();
    file.write_all(header.as_bytes()).and(file.set_len(5 << 30)).and(file.rewind()).unwrap();
    let [going, ended] = [(); 2].map(|()| download(file.try_clone().unwrap(), true));
    ended.ended.cancel();
    for (download, why) in [(going, "headers are too large"), (ended, "task has ended")] {
        let error = unpack(
            download,
            Unpack::Tar,
            &Dir::open(root.path(), None).unwrap(),
            Wanted::default(),
        );
        assert!(error.unwrap_err().to_string().contains(why), "{why}");
    }
}

/// Each entry is a kind, a path and a link's target. Unpacks into `inner`, beside `outside`.
fn unpacked(entries: &[(EntryType, &str, &str)]) -> (tempfile::TempDir, io::Result<()>) {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("outside"), "mine").unwrap();
    let mut archive = tar::Builder::new(tempfile::tempfile().unwrap());
    for (kind, path, target) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        let content: &[u8] = if kind.is_file() { b"new" } else { b"" };
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    let mut file = archive.into_inner().unwrap();
    file.rewind().unwrap();
    let inner = Dir::open(root.path(), None).unwrap().folder("inner").unwrap();
    let result = unpack(download(file, false), Unpack::Tar, &inner, Wanted::default()).map(drop);
    (root, result)
}

#[test]
fn files_and_links_that_stay_inside_are_unpacked_without_special_bits() {
    use EntryType::*;
    let entries = [(Regular, "./lib/a", ""), (Symlink, "bin/b", "../lib/a"), (Link, "c", "lib/a")];
    let (root, result) = unpacked(&entries);
    result.unwrap();
    for path in ["lib/a", "bin/b", "c"].map(|path| root.path().join("inner").join(path)) {
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    }
}

#[test]
fn an_archive_that_is_cut_short_or_damaged_fails() {
    let root = tempfile::tempdir().unwrap();
    let unpacks = |bytes: &[u8], format, is_whole| {
        fs::write(root.path().join("download"), bytes).unwrap();
        let file = File::open(root.path().join("download")).unwrap();
        unpack(
            download(file, is_whole),
            format,
            &Dir::open(root.path(), None).unwrap(),
            Wanted::default(),
        )
        .is_ok()
    };
    let mut archive = tar::Builder::new(Vec::new());
    for name in ["a", "b"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(512);
        archive.append_data(&mut header, name, &[b'x'; 512][..]).unwrap();
    }
    let tar = archive.into_inner().unwrap();
    for end in (0..=2048).step_by(256) {
        assert!(!unpacks(&tar[..end], Unpack::Tar, false), "{end}");
    }
    assert!(unpacks(&tar, Unpack::Tar, false) && unpacks(&tar[..2048], Unpack::Tar, true));

    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    packer.write_all(&tar).unwrap();
    let mut packed = packer.finish().unwrap();
    assert!(unpacks(&packed, Unpack::TarGz, false));
    assert!(unpacks(&[&packed[..], &[0; 100]].concat(), Unpack::TarGz, false));
    assert!(!unpacks(&packed[..packed.len() - 4], Unpack::TarGz, false));
    packed[800] ^= 1;
    assert!(!unpacks(&packed, Unpack::TarGz, false));
}

#[test]
fn no_entry_leaves_the_folder() {
    use EntryType::*;
    let cases: [(&[_], &str); 8] = [
        (&[(Symlink, "top", "/"), (Regular, "top/outside", "")], "not a folder"),
        (&[(Regular, "../outside", "")], "leads out"),
        (&[(Symlink, "up", ".."), (Regular, "up/outside", "")], "leads out"),
        (&[(Symlink, "a/up", "../../outside")], "leads out"),
        (&[(Symlink, "here", "."), (Symlink, "up", "here/..")], "leads out"),
        (&[(Symlink, "here", "."), (Symlink, "here/up", "..")], "not a folder"),
        (&[(Link, "copy", "../outside")], "leads out"),
        (&[(Fifo, "pipe", "")], "neither a file"),
    ];
    for (entries, why) in cases {
        let (root, result) = unpacked(entries);
        let error = result.unwrap_err().to_string();
        assert!(error.contains(why), "{entries:?}: {error}");
        assert_eq!(fs::read(root.path().join("outside")).unwrap(), b"mine");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
    }
}
