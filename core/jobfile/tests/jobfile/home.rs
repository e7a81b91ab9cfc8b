//! Volcano's and fleet's files mean what they mean at home, or `validate` says where they do not.

use orch_core::spec::{Action, CheckRole, GroupSpec, JobSpec, Probe, variables};
use orch_jobfile::{Contents, Options, read_with};

fn read(name: &str, text: &str) -> Contents {
    read_with(name, text.as_bytes(), &Options::default()).unwrap_or_else(|it| panic!("{it}"))
}

/// Each warning is on a line that ends in `# WORDS`, has those words, and no such line lacks one.
#[track_caller]
fn assert_warns(name: &str, marked: &str) {
    let lines = marked.lines().map(|line| line.split_once(" # ").unwrap_or((line, "")));
    let (text, marks): (Vec<_>, Vec<_>) = lines.unzip();
    let mut warnings = read(name, &text.join("\n")).warnings;
    for (line, words) in (1..).zip(marks) {
        for words in words.split(" # ").filter(|it| !it.is_empty()) {
            let at = warnings.iter().position(|it| it.line == line && it.message.contains(words));
            warnings.remove(at.unwrap_or_else(|| panic!("{line}: {words}: {warnings:#?}")));
        }
    }
    assert_eq!(warnings, []);
}

/// `tasks` are lines such as `{name: a, template: {spec: ...}}`.
fn volcano(fields: &str, tasks: &[&str]) -> JobSpec {
    let start = "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {name: j}";
    read("f", &format!("{start}\nspec: {{{fields} tasks: [{}]}}", tasks.join(", "))).jobs.remove(0)
}

fn pod(name: &str, fields: &str, container: &str) -> String {
    let spec = format!("{{{fields} containers: [{{name: c, image: a, {container}}}]}}");
    format!("{{name: {name}, replicas: 1, template: {{spec: {spec}}}}}")
}

fn lone(fields: &str, container: &str) -> GroupSpec {
    volcano("", &[&pod("t", fields, container)]).groups["t"].clone()
}

#[test]
fn a_pod_is_named_as_in_kubernetes_and_gets_its_texts_as_written() {
    let env = "env: [{name: N, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]";
    let group = lone("", &format!("args: ['${{job.name}} $${{host.name}} $$$(N)'], {env}"));
    let expanded = variables::expand(&group.tasks["c"].command[0], |_| Some("lab".into()));
    assert_eq!(expanded, "${job.name} ${host.name} $lab");
    assert_eq!(group.network.hostname.as_deref(), Some("j-t-${instance.index}"));
}

#[test]
fn an_exit_code_counts_only_for_pods_that_can_fail() {
    let policies = "policies: [{exitCode: 3, action: AbortJob}, {event: '*', action: RestartJob}],";
    let [fails, restarts] = [("a", "Never"), ("b", "OnFailure")]
        .map(|(name, policy)| pod(name, &format!("restartPolicy: {policy},"), ""));
    let job = volcano(policies, &[&fails, &restarts]);
    let actions =
        |name: &str| Vec::from_iter(job.policies_of(&name.parse().unwrap()).map(|it| it.action));
    assert_eq!(actions("a"), [Action::Suspend, Action::RestartJob]);
    assert_eq!(actions("b"), [Action::RestartJob]);
}

#[test]
fn init_containers_do_not_get_the_jobs_volumes() {
    let fields = "volumes: [{mountPath: /d, volumeClaimName: d}],";
    let job = volcano(fields, &[&pod("t", "initContainers: [{name: i, image: a}],", "")]);
    assert_eq!(["i", "c"].map(|it| job.groups["t"].tasks[it].files.mounts.len()), [0, 1]);
}

#[test]
fn rays_head_has_the_name_of_its_service() {
    let job = volcano("plugins: {ray: []},", &[&pod("head", "", ""), &pod("worker", "", "")]);
    let has_it = |name: &str| job.groups[name].network.aliases.contains(&"j-head-svc".into());
    assert_eq!([has_it("head"), has_it("worker")], [true, false]);
}

#[test]
fn hooks_probes_and_security_reach_the_container() {
    let group = lone(
        "hostIPC: true, securityContext: {supplementalGroups: [7]},",
        "lifecycle: {preStop: {exec: {command: [quit]}}},
         securityContext: {allowPrivilegeEscalation: false},
         readinessProbe: {grpc: {port: 9}, initialDelaySeconds: 4}",
    );
    let (task, check) = (&group.tasks["c"], &group.checks[0]);
    let engine = &task.container.as_ref().unwrap().engine;
    assert_eq!((engine.host_ipc, engine.group_add.concat()), (true, "7".into()));
    assert_eq!(
        [engine.security_opt.concat(), task.pre_stop.concat()],
        ["no-new-privileges", "quit"]
    );
    assert!(matches!(check.probe, Probe::Grpc(_)));
    assert_eq!((check.role, check.delay_ms.0), (CheckRole::Readiness, 4000));
}

#[test]
fn what_differs_from_volcano_is_named_at_its_line() {
    assert_warns(
        "f",
        "apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000 # priority 70
---
apiVersion: batch.volcano.sh/v1alpha1
kind: CronJob
metadata:
  name: j
  labels: {fault-scheduling: force} # for faults
spec:
  schedule: '@daily'
  jobTemplate:
    spec:
      plugins: {svc: []} # named after the CronJob
      policies: [{exitCode: 3, action: AbortJob}] # no effect on task t
      tasks:
      - name: t
        replicas: 2
        template:
          metadata: {labels: {app: a}}
          spec:
            restartPolicy: Always # acts as `OnFailure`
            affinity:
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: zone
                  labelSelector: {matchLabels: {app: a}} # sees no others
            containers:
            - image: a
              resources: {requests: {cpu: 1}} # sets aside 128 MiB
              readinessProbe: {exec: {command: [ok]}} # before it is ready
              env:
              - {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}} # CronJob's own name
              - {name: B, valueFrom: {fieldRef: {fieldPath: status.podIP}}}",
    );
}

#[test]
fn what_differs_from_fleet_is_named_at_its_line() {
    assert_warns(
        "a.service",
        "[Unit] # set aside
Requires=docker.service
BindsTo=b.service # placed again
[Service]
ExecStart=/bin/true
[X-Fleet]
MachineMetadata=a=1 b=2 # double quotes
MachineMetadata=\"c=1\" \"d>2\" # comparison",
    );
    assert_warns(
        "a.service",
        "[Service] # set aside\nType=oneshot # leaves its host\nExecStart=/a",
    );
    assert_warns(
        "a.service",
        "[Service] # set aside\nRestart=always # as often again\nExecStart=/a",
    );
}

#[test]
fn fleets_options_are_read_as_fleet_reads_them() {
    let unit = |options| format!("[Service]\nExecStart=/a\n[X-Fleet]\n{options}");
    let job = read("a.service", &unit("Conflicts=\"b* c*\"")).jobs.remove(0);
    assert_eq!(job.scheduling.conflicts, ["b*", "c*"]);
    assert!(crate::problems(unit("Global=y"))[0].starts_with("4:1: expected true or false"));
}

#[test]
fn a_linked_template_and_an_http_check_are_named() {
    let job = r#"job "j" {
  group "g" {
    network {
      port "p" {}
    }
    service {
      port = "p"
      check {
        type = "http"
        path = "/" # redirect
        interval = "5s"
        timeout = "1s"
      }
    }
    task "t" {
      driver = "docker"
      config { image = "i" }
      template {
        destination = "local/a" # a link
        data = "{{ with nomadVar \"nomad/jobs/j\" }}{{ .pw }}{{ end }}"
      }
      template {
        destination = "${NOMAD_TASK_DIR}/b" # a link
        data = "{{ with secret \"kv/data/j\" }}{{ .Data.data.pw }}{{ end }}"
      }
      template {
        destination = "secrets/c"
        env = true # as syntax
        data = "{{ key \"k\" }}"
      }
      template {
        destination = "local/d"
        data = "{{ env \"HOME\" }}"
      }
    }
  }
}"#;
    assert_warns("j.nomad", job);
}
