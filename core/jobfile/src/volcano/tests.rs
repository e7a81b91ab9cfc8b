use orch_core::{Dimension, Millis, spec::*};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{Contents, Options, read_with};

/// A job whose one task has one container, with more fields for the job, the pod and the container.
fn file(job: &str, pod: &str, container: &str) -> String {
    format!(
        "apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {{name: j}}
spec:
  {job}
  tasks:
  - name: t
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        {pod}
        containers:
        - name: c
          image: app:1
          {container}
"
    )
}

#[track_caller]
fn contents(text: &str) -> Contents {
    read_with("f", text.as_bytes(), &Options::default()).unwrap_or_else(|it| panic!("{it}"))
}

#[track_caller]
fn group(pod: &str, container: &str) -> GroupSpec {
    contents(&file("", pod, container)).jobs[0].groups["t"].clone()
}

#[track_caller]
fn problems(text: &str) -> Vec<String> {
    let problems = read_with("f", text.as_bytes(), &Options::default()).unwrap_err().0;
    problems.iter().map(|it| format!("{}: {}", it.line, it.message)).collect()
}

const TRAINING: &str = r#"
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train, namespace: lab}
spec:
  queue: research
  priorityClassName: high
  plugins: {env: [], ssh: [], pytorch: ["--port", "29500", "--worker=gpu-worker"]}
  policies:
  - {events: [PodEvicted, PodFailed], action: RestartJob}
  - {exitCode: 3, action: AbortJob, timeout: 1m}
  tasks:
  - name: master
    replicas: 1
    policies: [{event: TaskCompleted, action: CompleteJob}]
    template: &pod
      spec:
        restartPolicy: OnFailure
        imagePullSecrets: [{name: registry}]
        volumes:
        - {name: settings, configMap: {name: settings, defaultMode: 0555}}
        - {name: keys, secret: {secretName: keys}}
        containers:
        - name: torch
          image: registry.test/torch:2
          command: [torchrun]
          args: ["--node_rank=$(RANK)", "$(LEVEL)"]
          envFrom: [{secretRef: {name: keys}, prefix: MY_}]
          env: [{name: LEVEL, valueFrom: {configMapKeyRef: {name: settings, key: level}}}]
          volumeMounts:
          - {name: settings, mountPath: /etc/run.sh, subPath: run.sh}
          - {name: keys, mountPath: /keys}
  - {name: gpu-worker, replicas: 2, maxRetry: -1, dependsOn: {name: [master]}, template: *pod}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: lab}, data: {level: debug, run.sh: "echo {{ x }}"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: keys, namespace: lab}, data: {token: aHVudGVyMg==}}
---
apiVersion: v1
kind: Secret
metadata: {name: registry, namespace: lab}
stringData:
  .dockerconfigjson: '{"auths": {"https://registry.test/v2/": {"auth": "bWU6c3dvcmRmaXNo"}}}'
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec: {weight: 3, reclaimable: false, capability: {cpu: 8, nvidia.com/gpu: 4}, guarantee: {resource: {memory: 1Gi}}}
"#;

#[test]
fn a_job_keeps_volcanos_defaults_and_policies() {
    let job = &contents(&TRAINING.replace("OnFailure", "Never")).jobs[0];
    let (master, worker) = (&job.groups["master"], &job.groups["gpu-worker"]);
    assert_eq!((job.kind, job.gang_size(), worker.min_available), (JobKind::Batch, 3, 2));
    assert_eq!((job.scheduling.priority, job.scheduling.preempt), (70, false));
    assert_eq!((job.life.max_retry, master.life.max_retry, worker.life.max_retry), (3, 3, 0));
    assert_eq!(job.life.policies[0].on, [Trigger::Evicted, Trigger::TaskFailed]);
    let (exit_codes, timeout_ms) = (vec![3], Some(Millis::seconds(60)));
    assert_eq!(
        job.life.policies[1],
        Policy { on: vec![], exit_codes, action: Action::Suspend, timeout_ms }
    );
    assert_eq!(master.life.policies[0].action, Action::Complete);
    assert_eq!(worker.life.depends_on.as_ref().unwrap().groups[0].as_str(), "master");
    assert_eq!(worker.tasks["torch"].kill_timeout_ms, Millis::seconds(30));
}

#[test]
fn a_smaller_gang_frees_the_tasks_of_their_minimums() {
    let job = &contents(&TRAINING.replace("queue: research", "minAvailable: 2")).jobs[0];
    assert_eq!((job.gang_size(), job.groups["gpu-worker"].min_available), (2, 0));
}

#[test]
fn a_job_whose_pods_always_restart_is_a_service() {
    let text = file("", "", "").replace("restartPolicy: Never", "");
    assert_eq!(contents(&text).jobs[0].kind, JobKind::Service);
}

#[test]
fn plugins_tell_pods_of_each_other() {
    let read = contents(TRAINING);
    let worker = &read.jobs[0].groups["gpu-worker"];
    let task = &worker.tasks["torch"];
    let hosts = "train-gpu-worker-0.train,train-gpu-worker-1.train";
    assert_eq!(task.env["VC_GPU_WORKER_HOSTS"], hosts);
    let env = ["MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "VC_TASK_INDEX"].map(|it| &task.env[it]);
    assert_eq!(env, ["train-master-0.train", "29500", "3", "${instance.index}"]);
    assert_eq!(task.command, ["--node_rank=${instance.number}", "debug"]);
    assert_eq!(worker.network.aliases[0], "train-gpu-worker-${instance.index}.train");
    let list = task.files.templates.iter().find(|it| it.destination.ends_with("/gpu_worker.host"));
    assert_eq!(list.unwrap().text, hosts.replace(',', "\n"));
    assert!(task.may_read_secret(&read.ssh_keys[0].private));
}

#[test]
fn mpi_tensorflow_and_ray_get_what_they_start_from() {
    let task = |plugin: &str| {
        let text = TRAINING.replace(r#"pytorch: ["--port", "29500", "#, plugin);
        contents(&text).jobs[0].groups["master"].tasks["torch"].clone()
    };
    assert_eq!(task("mpi: [").env["MPI_HOST"], "train-gpu-worker-0.train,train-gpu-worker-1.train");
    let config =
        task("tensorflow: [--chief=master, ").env["TF_CONFIG"].replace("${instance.index}", "0");
    let config: serde_json::Value = serde_json::from_str(&config).unwrap();
    assert_eq!(config["task"], serde_json::json!({"type": "chief", "index": 0}));
    assert_eq!(config["cluster"]["worker"][1], "train-gpu-worker-1.train:2222");
    let ray = task("ray: [--head=master, --headContainer=torch, ").container.unwrap();
    assert!(ray.entrypoint.unwrap()[2].starts_with("ray start --block --head --port=6379"));
}

#[test]
fn secrets_are_set_aside_and_do_not_change_the_hash() {
    let read = contents(TRAINING);
    let value = |name: &str| &read.secrets.iter().find(|it| *it.name == *name).unwrap().value.0;
    assert_eq!([value("keys/token"), value("registry/registry.test")], ["hunter2", "swordfish"]);
    let task = &read.jobs[0].groups["master"].tasks["torch"];
    assert_eq!(task.env["MY_token"], "${secret.keys/token}");
    assert_eq!(task.container.as_ref().unwrap().login.as_ref().unwrap().username, "me");
    let rotated = TRAINING.replace("aHVudGVyMg==", "bmV3").replace("bWU6c3dvcmRmaXNo", "bWU6bmV3");
    assert_eq!(contents(&rotated).jobs[0].hash(), read.jobs[0].hash());
}

#[test]
fn a_bracket_may_close_under_its_key() {
    let read = |arguments| contents(&file("", "", arguments)).jobs;
    assert_eq!(read("args: [\n            'a',\n          b,\n          ]"), read("args: [a, b]"));
}

#[test]
fn a_queue_keeps_its_limits() {
    let (_, queue) = &contents(TRAINING).queues[0];
    assert_eq!((queue.weight, queue.reclaimable, queue.cap[&Dimension::Cpu]), (3, false, 8000));
    assert_eq!(queue.guarantee[&Dimension::Memory], 1 << 30);
}

#[test]
fn a_cron_job_is_a_job_with_a_schedule() {
    let job = file("", "", "");
    let spec = job.split_once("spec:\n").unwrap().1.replace('\n', "\n    ");
    let text = format!(
        "apiVersion: batch.volcano.sh/v1alpha1\nkind: CronJob\nmetadata: {{name: j}}\nspec:
  schedule: '*/5 * * * *'\n  concurrencyPolicy: Forbid\n  jobTemplate:\n    spec:\n    {spec}"
    );
    let mut scheduled = contents(&text).jobs.remove(0);
    assert_eq!(scheduled.schedule.take().unwrap().overlap, Overlap::Skip);
    assert_eq!(scheduled, contents(&job).jobs[0]);
    assert!(problems(&text.replace("*/5", "61"))[0].starts_with("5: \"61 * * * *\" is not a cron"));
}

#[test]
fn init_containers_run_in_order_within_the_pods_resources() {
    let inits = "initContainers: [{name: z, image: a, resources: {limits: {cpu: 3}}}, {name: a, image: a, restartPolicy: Always}]";
    let group =
        group(inits, "resources: {requests: {cpu: 1, memory: 129e6}, limits: {x.io/gpu: '2'}}");
    let role = |name: &str| (group.tasks[name].role.order, group.tasks[name].role.sidecar);
    assert_eq!([role("z"), role("a")], [(0, false), (1, true)]);
    assert_eq!(group.resources().cpu_millis, 3000);
    let main = &group.tasks["c"];
    assert_eq!((main.resources.memory_bytes, main.devices["x.io/gpu"]), (129_000_000, 2));
}

#[test]
fn references_are_replaced_as_kubernetes_does() {
    let container = "args: ['$(B) $$(A) $(date) $$$ ${A} $(A']
          env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: B, value: $(A)/$(C)}, {name: C}]";
    let command = &group("", container).tasks["c"].command;
    assert_eq!(command, &["j-t-${instance.index}/$(C) $(A) $(date) $$ ${A} $(A"]);
}

#[test]
fn probes_become_checks() {
    let container = "ports: [{name: web, containerPort: 80}]
          startupProbe: {exec: {command: [ok]}, failureThreshold: 6}
          livenessProbe: {tcpSocket: {port: 80}}
          readinessProbe: {httpGet: {port: web, path: ready}}";
    let group = group("", container);
    let roles = group.checks.iter().map(|it| (it.role.as_str(), it.restart.map(|it| it.after)));
    let wanted = [("startup", Some(6)), ("liveness", Some(3)), ("readiness", None)];
    assert_eq!(roles.collect::<Vec<_>>(), wanted);
    assert_eq!(group.network.port_maps.values().collect::<Vec<_>>(), [&80]);
}

#[test]
fn selectors_affinities_and_tolerations_become_host_rules() {
    let pod = "nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: arm64}
        tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
              - matchExpressions: [{key: zone, operator: In, values: [a]}]
              - matchExpressions: [{key: zone, operator: In, values: [b, c]}]
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {volcano.sh/job-name: j}}}";
    let rules = group(pod, "").rules;
    let constraints: Vec<_> = rules.constraints.iter().map(ToString::to_string).collect();
    assert_eq!(constraints, ["cpu.arch = aarch64", "label.zone in a,b,c"]);
    assert_eq!(rules.tolerations, ["gpu:NoSchedule".parse().unwrap()]);
    assert_eq!(rules.distinct[0].attribute, HOST_NAME);
}

#[test]
fn claims_are_the_jobs_own_or_the_hosts() {
    let volumes =
        "volumes: [{mountPath: /a, volumeClaim: {}}, {mountPath: /b, volumeClaimName: data}]";
    let volumes = &contents(&file(volumes, "", "")).jobs[0].groups["t"].volumes;
    assert_eq!(volumes["claim-0"], Volume::Job);
    assert_eq!(volumes["data"], Volume::Host { name: "data".parse().unwrap(), read_only: false });
}

#[test]
fn all_that_is_unsupported_comes_in_one_pass_and_can_be_skipped() {
    let pod = "volumes: [{name: v, rbd: {image: s}}]";
    let text = file("plugins: {hcclrank: []}", pod, "volumeMounts: [{name: v, mountPath: /v}]");
    let refused = ["5: the plugin `hcclrank` is not supported", "12: `rbd` is not supported"];
    assert_eq!(problems(&text), refused);
    let options = Options { skip_unsupported: true, ..Options::default() };
    let read = read_with("f", text.as_bytes(), &options).unwrap();
    assert_eq!((read.dropped.len(), read.jobs), (2, contents(&file("", "", "")).jobs));
}

#[test]
fn mistakes_are_named_at_their_lines() {
    let cases = [
        (file("minAvailabel: 1", "", ""), "5: unknown field `minAvailabel`"),
        (file("minAvailable: 2", "", ""), "5: a gang of 2 is larger than its job, which has 1"),
        (file("plugins: {svc: [--nope]}", "", ""), "5: the svc plugin has no flag `nope`"),
        (
            file("", "volumes: [{name: v, configMap: {name: m}}]", ""),
            "12: ConfigMap `m` is not in this file",
        ),
        (
            file("", "", "volumeMounts: [{name: v, mountPath: /v}]"),
            "16: the pod has no volume `v` under `volumes`",
        ),
        (file("", "", "resources: {limits: {memory: 100m}}"), "16: `100m` is in thousandths"),
        (file("", "", "workingDir: here"), "16: a container's workdir is an absolute path"),
    ];
    for (text, problem) in cases {
        assert_eq!(problems(&text), [problem]);
    }
}

#[test]
fn runaway_expansion_is_refused() {
    let doubling = "{name: A, value: $(A)$(A)}, ".repeat(80);
    let text = file("", "", &format!("env: [{{name: A, value: x}}, {doubling}]"));
    assert_eq!(problems(&text), ["16: the file expands to more than 16 MiB"]);
    let text = file("plugins: {svc: []}", "", "").replace("replicas: 1", "replicas: 4000000000");
    assert!(problems(&text)[0].contains("the plugins list every pod"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn a_mutated_file_is_refused_or_gives_valid_jobs(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..9usize), 1..4),
    ) {
        let values = ["", "null", "[]", "{}", "-1", "4294967295", "'$(é'", "[[a]]", "../x"];
        let mut words: Vec<&str> = TRAINING.split_inclusive([' ', ',', '}', ']', '\n']).collect();
        let mut text = TRAINING.to_owned();
        words.retain(|word| word.len() > 2 && !word.ends_with(' '));
        for (word, value) in edits {
            let word = word.get(&words);
            text = text.replacen(word, &format!("{}{}", values[value], &word[word.len() - 1..]), 1);
        }
        if let Ok(read) = read_with("f", text.as_bytes(), &Options::default()) {
            prop_assert!(read.jobs.iter().all(|job| job.problems().is_empty()));
        }
    }
}

#[test]
fn pods_that_call_each_other_share_an_overlay_and_publish_nothing() {
    use orch_core::spec::Overlay;
    let ports = "command: [torchrun]\n          ports: [{containerPort: 80}]";
    let text = TRAINING.replace("command: [torchrun]", ports);
    let network = |text: &str| {
        let group = contents(text).jobs[0].groups["master"].clone();
        assert!(!group.network.aliases.is_empty());
        (group.network.overlay, group.network.peers, group.ports.len())
    };
    assert_eq!(network(&text), (Some(Overlay::Job), false, 0));
    let on_host = text.replace("restartPolicy:", "hostNetwork: true\n        restartPolicy:");
    assert_eq!(network(&on_host), (None, true, 1));
}

#[test]
fn only_pods_that_learn_of_each_other_get_an_overlay() {
    use orch_core::spec::Overlay;
    let overlay = |plugins: &str, replicas: u32, env: &str| {
        let pod = format!("{{containers: [{{name: c, image: a, env: [{env}]}}]}}");
        let task = format!("{{name: t, replicas: {replicas}, template: {{spec: {pod}}}}}");
        let header = "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {name: j}";
        let text = format!("{header}\nspec: {{plugins: {{{plugins}}}, tasks: [{task}]}}");
        contents(&text).jobs[0].groups["t"].network.overlay
    };
    let own_address = "{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}";
    assert_eq!(overlay("", 2, ""), None);
    assert_eq!(overlay("svc: []", 1, ""), None);
    assert_eq!(overlay("svc: []", 2, own_address), Some(Overlay::Job));
    assert_eq!(overlay("svc: [--disable-network-policy]", 2, ""), Some(Overlay::Namespace));
    assert_eq!(overlay("", 2, own_address), Some(Overlay::Namespace));
}
