//! The inventory file, and each form of source.

use std::path::Path;

use orch_core::{OpenRow, Timestamp, model::inventory::*};
use orch_jobfile::{Listing, read_inventory, read_machines};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const TEMPLATE: &str = "
name: example
service_subnet: 10.68.0.0/16
nodes:
- {user: admin, control_plane: true, labels: {cke.cybozu.com/role: cs}}
- labels: {cke.cybozu.com/role: cs, cke.cybozu.com/weight: '2.5'}
- labels: {cke.cybozu.com/role: ss}
  taints: [{key: disks, value: many, effect: NoSchedule}]";

fn config(file: &str) -> Result<InventoryConfig, String> {
    let file = format!("template: cke.yml\n{file}");
    read_inventory("inventory.yml", file.as_bytes(), Path::new("/etc"), |_| Ok(TEMPLATE.into()))
        .map_err(|problems| problems.to_string())
}

fn read(source: impl AsRef<[u8]>) -> Result<Vec<Machine>, String> {
    listing(source).map(|listing| listing.machines)
}

fn read_after(known: &[Machine], source: &str) -> Result<(Vec<Machine>, Option<OpenRow>), String> {
    Ok(listing(source)?.completed(|serial| known.iter().find(|it| it.serial == *serial)))
}

fn listing(source: impl AsRef<[u8]>) -> Result<Listing, String> {
    read_machines(source.as_ref(), &config("source: {file: m}").unwrap(), NOW)
}

#[test]
fn the_file_has_ckes_defaults_and_paths_beside_it() {
    let read = config("source: {file: m.csv}\nhook: {command: [./hook, x]}").unwrap();
    assert!(matches!(&read.source, Source::File { path, .. } if path == "/etc/m.csv"));
    assert_eq!(read.constraints, Constraints::default());
    assert_eq!(read.not_having.states, [MachineState::Retired]);
    let weights: Vec<_> = read.template.workers.iter().map(|it| it.weight_thousandths).collect();
    assert_eq!(weights, [2500, 1000]);
    let words = vec!["/etc/./hook".into(), "x".into()];
    assert_eq!(read.hook.unwrap().target, HookTarget::Command(words));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (file, cause) in [
        ("", "there is no `source`"),
        ("source: {file: a, sabakan: b}", "either `file: PATH` or `sabakan: URL`"),
        ("source: {file: a}\nconstraints: {minimum_worker: 2}", "did you mean `minimum_workers`"),
        ("source: {file: a}\nconstraints: {control_plane_count: 0}", "must be from 1"),
        ("source: {file: a}\nconstraints: {minimum_workers: 3, maximum_workers: 2}", "is below"),
        ("source: {file: a, having: {states: [fine]}}", "unknown state"),
        ("source: {file: a, interval: 1ms}", "at least 100ms"),
    ] {
        let why = config(file).unwrap_err();
        assert!(why.contains(cause), "{file}: {why}");
    }
}

#[test]
fn every_form_of_source_gives_the_same_machine() {
    let reply = r#"{"data": {"searchMachines": [{"spec": {"serial": "007", "rack": 2,
        "indexInRack": 4, "role": "cs", "ipv4": ["10.0.0.7"], "retireDate": "2030-01-31T00:00:00Z",
        "labels": [{"name": "site", "value": "köln"}]}, "status": {"state": "HEALTHY",
        "duration": 9.5}}]}}"#;
    let expected = read(reply).unwrap();
    assert_eq!((&*expected[0].serial, expected[0].rack, expected[0].index_in_rack), ("007", 2, 4));
    assert_eq!(expected[0].retire_date, "2030-01-31T00:00:00Z".parse().ok());
    let list = r#"[{"serial": "007", "rack": 2, "index-in-rack": 4, "role": "cs",
        "ipv4": ["10.0.0.7"], "labels": {"site": "köln"}, "bmc": {"ipv4": ""},
        "register-date": "0001-01-01T00:00:00Z", "retire-date": "2030-01-31T09:00:00+09:00"}]"#;
    assert_eq!(read(list).unwrap(), expected);
    let dates = ["2030-01-31", "31.01.2030", "1/31/30 0:00", "31-Jan-30", "Jan 31, 2030", "47514"];
    for date in dates {
        let table = format!(
            "\u{feff}Our machines;;\r\n\r\nSerial No.;ROLE;Rack;Index in rack;IP;State;Retire date;\
             Site\r\n;;;;;;;\r\n=\"007\";CS;2,0;4;10.0.0.7;Healthy;{date};köln\r\nTotal;;2"
        );
        assert_eq!(read(&table), Ok(expected.clone()), "{date}");
        let latin: Vec<u8> = table.chars().skip(1).map(|c| c as u8).collect();
        assert_eq!(read(latin), Ok(expected.clone()));
    }
}

#[test]
fn a_source_that_could_be_misread_is_refused() {
    for (source, cause) in [
        (r#"{"errors": [{"message": "etcd is down"}], "data": null}"#, "etcd is down"),
        (r#"{"data": {"searchMachines": [{"#, "malformed JSON"),
        ("<html>Bad gateway</html>", "neither JSON nor a CSV"),
        ("serial,role\na,cs\n\na,ss", "line 4: line 2 has the serial a too"),
        ("serial,role,state\na,,healthy", "line 2: there is no role"),
        ("serial,role,stat\na,cs,retired", "meant as `state`"),
        ("serial,role,note\na,cs,\"open\nb,cs,", "not closed"),
        ("serial,role\n1.23E+11,cs", "has rounded the serial"),
        ("serial,role,retire date\na,cs,01/02/2030", "can be read in two ways"),
    ] {
        let why = read(source).unwrap_err();
        assert!(why.contains(cause), "{source}: {why}");
    }
    let told = read("serial,role,retire date\na,cs,01/02/2030\nb,cs,13/02/2030").unwrap();
    assert_eq!(told[0].retire_date, "2030-02-01T00:00:00Z".parse().ok());
}

#[test]
fn an_empty_cell_keeps_what_is_known_and_guesses_nothing() {
    let known = read("serial,role,rack,state,ip\na,cs,3,unreachable,10.0.0.1\n").unwrap();
    let (read, _) = read_after(&known, "serial,role,rack,state,ip\na,cs,,,\nb,cs,n/a,,\n").unwrap();
    assert_eq!(read[0], known[0]);
    assert_eq!((read[1].known_rack(), read[1].state), (None, MachineState::Uninitialized));
    let mut config = config("source: {file: m}").unwrap();
    assert!(config.admits(&read[1], NOW));
    config.having.racks = vec![0];
    assert!(!config.admits(&read[1], NOW));

    let (moved, _) = read_after(&known, "serial,role,ip\na,cs,\nb,cs,10.0.0.1\n").unwrap();
    assert!(moved[0].addresses.is_empty());
}

#[test]
fn wherever_a_row_is_cut_it_is_refused_harmless_or_suspected() {
    let header = "serial,role,rack,index,ip,state,retire date,labels,site\n";
    let row = "a,compute,12,34,10.0.0.123,healthy,2030-01-31,disk=ssd; gpu=no,bonn";
    let known = read(format!("{header}{row}")).unwrap();
    for end in 1..=row.len() {
        if let Ok((read, open_row)) = read_after(&known, &format!("{header}{}", &row[..end])) {
            assert_eq!(read == known, open_row.is_none(), "{}", &row[..end]);
        }
    }
    assert_eq!(read_after(&known, &format!("{header}a,compute,1\n")).unwrap().1, None);
}
