use crate::{job, problems};

const WEB: &str = "name: web\ncommand: [serve]\n";

#[test]
fn a_jobs_standing_among_others_is_read() {
    let lines = "count: 3\nqueue: lab\npriority: 80\npreempt: false\nmin_available: 2\n\
                 run_with: [db]\nconflicts: ['web-*']\nreplaces: [old]";
    let read = job(format!("{WEB}{lines}")).scheduling;
    assert_eq!(
        (&*read.queue, read.priority, read.preempt, read.min_available),
        ("lab", 80, false, 2)
    );
    assert_eq!(read.run_with[0].as_str(), "db");
    assert!(read.conflicts_with("web-2") && read.replaces("old") && !read.replaces("older"));
}

#[test]
fn host_rules_and_devices_are_read() {
    let lines = "host: a\nlabels: {rack: [r1, r2]}\n\
                 constraints: [cpu.cores >= 4, {attribute: os.name, value: debian}]\n\
                 tolerations: ['team=db:NoSchedule']\ndistinct_property: [{attribute: rack, limit: 2}]\n\
                 affinities: [{when: disk = ssd, weight: -20}]\n\
                 spread: [{attribute: rack, targets: {r1: 70}}]\nresources: {gpu: 2, devices: {fpga: 1}}";
    let group = &job(format!("{WEB}{lines}")).groups["web"];
    let rules = &group.rules;
    let constraints: Vec<_> = rules.constraints.iter().map(ToString::to_string).collect();
    assert_eq!(
        constraints,
        ["cpu.cores >= 4", "os.name = debian", "host.name = a", "label.rack in r1,r2"]
    );
    assert!(rules.tolerations[0].covers(&"team=db".parse().unwrap()));
    assert_eq!((rules.distinct[0].limit, rules.affinities[0].weight), (2, -20));
    assert_eq!(rules.spreads[0].targets["r1"], 70);
    assert_eq!((group.load().gpu_millis(), group.load().device_millis["fpga"]), (2000, 1000));
}

#[test]
fn rules_of_the_job_hold_across_its_groups() {
    let spec = job("name: j\ndistinct_hosts: true\ngroups: {a: {command: [x]}, b: {command: [x]}}");
    assert!(spec.groups.values().all(|group| group.rules.distinct[0].whole_job));
}

#[test]
fn a_rule_that_cannot_be_met_is_refused_on_its_line() {
    for (line, cause) in [
        ("priority: 0", "from 1 to 100"),
        ("min_available: 2", "larger than its job"),
        ("run_with: [web]", "with itself"),
        ("conflicts: ['[a']", "not a glob"),
        ("constraints: ['rack regexp (']", "not a regular expression"),
        ("constraints: [rack=r1]", "put spaces between them"),
        ("constraints: [rack regex r]", "did you mean `regexp`"),
        ("constraints: [rack = r1, rack = r2]", "no host can have both"),
        ("tolerations: ['a:Never']", "NoSchedule"),
        ("affinities: [{when: a = b, weight: 0}]", "is not 0"),
        ("spread: [{attribute: rack, targets: {a: 70, b: 40}}]", "110%"),
        ("distinct_property: [{attribute: rack, limit: 0}]", "1 or more"),
    ] {
        let found = problems(format!("{WEB}{line}"));
        assert!(found[0].starts_with("3:") && found[0].contains(cause), "{line}: {found:?}");
    }
}
