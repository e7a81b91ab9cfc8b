use orch_core::{
    AttemptId, Generation, Name,
    protocol::feed::Placement,
    spec::{JobKind, JobSpec},
};
use orch_reconciler::Progress;

use super::*;

fn id(seq: u64) -> AttemptId {
    AttemptId { seq, generation: Generation(1) }
}

fn claim(seq: u64) -> Claim {
    let spec = JobSpec::of_one_task(Name::DEFAULT, JobKind::Service, vec!["serve".into()]);
    let (attempt, spec_hash, (ports, devices)) = (id(seq), spec.hash(), Default::default());
    let placement = Placement {
        attempt,
        spec_hash,
        group: Name::DEFAULT,
        index: 3,
        ports,
        devices,
        address: None,
        item: vec![],
    };
    let progress = serde_json::json!({"placement": placement, "boot": spec_hash, "tasks": []});
    Claim { spec: spec.into(), progress: serde_json::from_value::<Progress>(progress).unwrap() }
}

fn save(journal: &mut Journal, seq: u64) -> io::Result<()> {
    journal.write(Batch { saved: vec![claim(seq)], released: Vec::new(), sync: true })
}

fn claimed_in(dir: &Path) -> Vec<u64> {
    Journal::open(dir).unwrap().claims().map(|claim| claim.id().seq).collect()
}

/// Claims 1 to 3, and the file's length after each.
fn three_claims(dir: &Path) -> (Vec<u8>, [usize; 3]) {
    let mut journal = Journal::open(dir).unwrap();
    let ends = [1, 2, 3].map(|seq| save(&mut journal, seq).map(|()| journal.bytes).unwrap());
    (fs::read(dir.join(FILE_NAME)).unwrap(), ends)
}

#[test]
fn claims_are_read_back_until_released_and_share_their_spec() {
    let dir = tempfile::tempdir().unwrap();
    let (bytes, _) = three_claims(dir.path());
    assert_eq!(bytes.windows(5).filter(|word| word == b"serve").count(), 1);
    let release = Batch { released: vec![id(2)], ..Batch::default() };
    Journal::open(dir.path()).unwrap().write(release).unwrap();
    let journal = Journal::open(dir.path()).unwrap();
    assert_eq!(journal.claims().cloned().collect::<Vec<_>>(), [claim(1), claim(3)]);
}

#[test]
fn a_torn_or_damaged_record_costs_only_itself() {
    let dir = tempfile::tempdir().unwrap();
    let (bytes, [first, second, third]) = three_claims(dir.path());
    let seqs = |bytes: &[u8]| -> Vec<u64> {
        fold(bytes, &dir.path().join("other")).unwrap().keys().map(|id| id.seq).collect()
    };
    for length in second..third {
        assert_eq!(seqs(&bytes[..length]), [1, 2]);
    }
    for position in first..second {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x40;
        assert_eq!(seqs(&damaged), [1, 3]);
    }
    fs::write(dir.path().join(FILE_NAME), &bytes[..third - 1]).unwrap();
    save(&mut Journal::open(dir.path()).unwrap(), 4).unwrap();
    assert_eq!(claimed_in(dir.path()), [1, 2, 4]);
}

#[test]
fn a_large_journal_is_compacted() {
    let dir = tempfile::tempdir().unwrap();
    let (bytes, _) = three_claims(dir.path());
    let mut journal = Journal::open(dir.path()).unwrap();
    journal.compact_at = 2 * bytes.len();
    while journal.compact_at != COMPACT_PAST_BYTES {
        save(&mut journal, 1).unwrap();
    }
    assert_eq!(fs::read(dir.path().join(FILE_NAME)).unwrap(), bytes);
}

#[test]
fn the_write_after_a_failed_one_makes_up_for_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(dir.path()).unwrap();
    journal.file = Some(File::open(dir.path().join(FILE_NAME)).unwrap());
    assert!(save(&mut journal, 1).is_err());
    save(&mut journal, 2).unwrap();
    drop(journal);
    assert_eq!(claimed_in(dir.path()), [1, 2]);
}

#[test]
fn a_second_agent_on_the_folder_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let _first = Journal::open(dir.path()).unwrap();
    assert!(matches!(Journal::open(dir.path()), Err(AgentError::FolderInUse(_))));
}

#[test]
fn a_newer_journal_is_refused_and_left_alone() {
    let (dir, mut bytes) = (tempfile::tempdir().unwrap(), Vec::new());
    push(&mut bytes, &Record::Version(VERSION + 1));
    fs::write(dir.path().join(FILE_NAME), &bytes).unwrap();
    assert!(matches!(Journal::open(dir.path()), Err(AgentError::NewerJournal(_))));
    assert_eq!(fs::read(dir.path().join(FILE_NAME)).unwrap(), bytes);
}
