//! What becomes of members' hosts, and when the hook is due.

use orch_core::model::inventory::MachineState::*;
use orch_projections::controllers::membership::due_call;

use super::*;

fn two_workers() -> Site {
    let mut site = Site::settled("a1 a2 b1 c1", [1, 2, 0]);
    ["a2", "b1"].into_iter().for_each(|serial| site.start_agent(serial));
    site.cluster.submit("name: web");
    assert_eq!(site.cluster.attempt("web", 0).host, name("a2"));
    site.cluster.skip();
    site
}

fn taints(site: &Site, host: &str) -> Vec<String> {
    site.cluster.state().host(host).unwrap().taints().map(ToString::to_string).collect()
}

#[test]
fn a_host_is_matched_by_serial_or_address_and_jobs_can_ask_for_its_labels() {
    let mut site = Site::of("a1 b1");
    for (machine, last) in site.machines.values_mut().zip(1..) {
        machine.addresses = vec![[10, 0, 0, last].into()];
    }
    site.apply([1, 1, 0]);
    site.cluster.join("one", host_info(1, &[("serial", "a1")]));
    let attributes = [("host.address".into(), "10.0.0.2".into())].into();
    site.cluster.join("two", HostInfo { attributes, ..host_info(1, &[]) });
    site.cluster.join("twin", host_info(1, &[("serial", "b1")]));
    assert_eq!(site.inventory().host_of("a1"), Some(&name("one")));
    site.cluster.submit("name: web, constraints: [topology.kubernetes.io/zone = rack1]");
    assert_eq!(site.cluster.attempt("web", 0).host, name("two"));

    site.cluster.silent.insert(name("two"));
    site.cluster.pass_seconds(20);
    assert_eq!(site.cluster.attempt("web", 0).host, name("twin"));
}

#[test]
fn an_unreachable_machine_keeps_its_work_and_takes_no_more() {
    let mut site = two_workers();
    site.set("a2", Unreachable);
    site.cluster.submit("name: api, count: 2");
    let hosts = [("web", 0), ("api", 0), ("api", 1)].map(|(job, at)| site.cluster.attempt(job, at));
    assert_eq!(hosts.each_ref().map(|attempt| attempt.host.as_str()), ["a2", "b1", "b1"]);
    site.set("a2", Healthy);
    assert_eq!(taints(&site, "a2"), [""; 0]);
}

#[test]
fn a_retiring_machine_is_drained_with_the_replacement_up_first() {
    let mut site = two_workers();
    site.set("a2", Retiring);
    site.cluster.pass_seconds(30);
    let at = |kind: &str| site.cluster.log.iter().rposition(|event| event.fact.kind() == kind);
    assert!(at("job_scheduled") < at("job_evicted") && at("job_evicted") < at("host_drained"));
    assert_eq!(site.cluster.attempt("web", 0).host, name("b1"));
    assert_eq!(taints(&site, "a2"), ["cke.cybozu.com/state=retiring:NoExecute"]);
    site.set("a2", Uninitialized);
    assert_eq!(site.cluster.state().host("a2").unwrap().state, HostState::Ready);
}

#[test]
fn a_removed_machine_loses_its_work_and_its_credential_even_if_it_does_not_answer() {
    let mut site = two_workers();
    site.cluster.manual.insert(name("a2"));
    site.lose("a2");
    assert!(site.cluster.state().access().credential("a2").is_some());
    site.cluster.pass_seconds(31);
    assert!(site.cluster.state().access().credential("a2").is_none());
    site.cluster.silent.insert(name("a2"));
    site.cluster.pass_seconds(20);
    assert_eq!(site.cluster.attempt("web", 0).host, name("b1"));
    assert_eq!(*site.cluster.state().host("a2").unwrap().marks, HostMarks::default());
}

#[test]
fn a_server_is_stopped_only_once_a_majority_of_the_new_control_plane_serves() {
    let mut site = Site::of("a1 a2 b1 b2");
    site.settings = "hook: {command: [provision]}";
    site.apply([2, 1, 0]);
    let provision = |site: &mut Site, serial: &str| {
        let (call, _) = due_call(site.cluster.state(), serial).unwrap();
        let done = MemberProvisioned { call: Arc::new(call), failure: None, forget: false };
        site.tell(InventoryCommand::ReportHook(done));
        let understands = FormatVersion::NEWEST;
        site.cluster.command(Command::JoinServer {
            server: name(serial),
            understands,
            exchange_key: None,
        });
    };
    ["a1", "b1"].into_iter().for_each(|serial| provision(&mut site, serial));
    site.set("b1", Retiring);
    let due =
        |site: &Site| due_call(site.cluster.state(), "b1").map(|(it, wait)| (it.action, wait));
    let wait = "a majority of the control plane to run servers";
    assert_eq!(due(&site), Some((HookAction::Change, Some(wait))));
    provision(&mut site, "b2");
    assert_eq!(due(&site), Some((HookAction::Change, None)));
}
