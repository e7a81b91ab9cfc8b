//! Volcano's files, from the command line to running containers.

use std::net::TcpListener;

use orch_harness::{ListeningServer, Machine, has_docker, skip};
use serde_json::json;

use crate::column;

/// The workers never end, so only the policy on the master can complete the job.
const GANG: &str = r#"
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: ring}
spec:
  queue: lab
  plugins: {env: [], ssh: [], pytorch: []}
  volumes: [{mountPath: /results, volumeClaim: {}}]
  tasks:
  - name: master
    replicas: 1
    policies: [{event: TaskCompleted, action: CompleteJob}]
    template:
      spec:
        restartPolicy: Never
        volumes:
        - {name: scripts, configMap: {name: scripts, defaultMode: 0555}}
        - {name: keys, secret: {secretName: keys}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        containers:
        - name: main
          image: "@IMAGE@"
          command: [/bin/master.sh]
          env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: keys, key: token}}}]
          volumeMounts:
          - {name: scripts, mountPath: /bin/master.sh, subPath: master.sh}
          - {name: keys, mountPath: /keys}
          - {name: shm, mountPath: /dev/shm}
  - name: worker
    replicas: 2
    template:
      spec:
        restartPolicy: OnFailure
        volumes: [{name: site, emptyDir: {}}]
        initContainers:
        - name: write
          image: "@IMAGE@"
          command: [sh, -c, 'echo "$(POD) rank $(RANK) of $WORLD_SIZE" > /out/who; echo $(IP) > /out/ip']
          env:
          - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          volumeMounts: [{name: site, mountPath: /out}]
        containers:
        - name: serve
          image: "@IMAGE@"
          command: [sh, -c, 'trap exit TERM; echo > /results/$VC_TASK_INDEX; httpd -f -p 80 -h /www & wait']
          securityContext: {runAsUser: 1234}
          readinessProbe: {httpGet: {port: 80, path: /who}, periodSeconds: 1}
          volumeMounts: [{name: site, mountPath: /www, readOnly: true}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
data:
  master.sh: |
    #!/bin/sh
    set -e
    for host in $(cat /etc/volcano/worker.host); do
      until wget -q -O - http://$host/who 2> /dev/null; do sleep 0.1; done
      wget -q -O - http://$(wget -q -O - http://$host.default.svc/ip)/who
    done
    echo "{{ $(hostname) }}" $(ls /results) $(stat -c %a /root/.ssh /root/.ssh/id_rsa)
    cut -d ' ' -f 1 /root/.ssh/authorized_keys
    [ "$TOKEN" = "$(cat /keys/token)" ] && echo ${#TOKEN}
---
{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {token: correct-horse, empty: ""}}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: lab}, spec: {weight: 2}}
"#;

#[test]
fn a_gang_finds_its_workers_by_name_and_completes_by_policy() {
    if !has_docker() {
        return skip("Docker");
    }
    let machine = Machine::up();
    machine.submit(&GANG.replace("@IMAGE@", machine.sandbox.image()));
    let status = machine.wait_for_end("ring");
    let logs = machine.run(&["logs", "ring", "--group", "master"]);
    assert_eq!(
        column(&status["instances"], "state"),
        json!(["succeeded", "stopped", "stopped"]),
        "{status}\n{logs}"
    );
    assert_eq!(status["phase"], "completed");
    let (first, second) = ("ring-worker-0 rank 1 of 3", "ring-worker-1 rank 2 of 3");
    let expected =
        [first, first, second, second, "{{ ring-master-0 }} 0 1 755 600", "ssh-ed25519", "13"];
    assert_eq!(logs.stdout.lines().count(), expected.len(), "{logs}");
    assert!(logs.stdout.lines().zip(expected).all(|(line, end)| line.ends_with(end)), "{logs}");
}

/// Both workers listen on one port of one host, and are placed only once the master runs.
const SPREAD: &str = r#"
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: wide}
spec:
  minAvailable: 1
  plugins: {svc: []}
  tasks:
  - name: master
    replicas: 1
    policies: [{event: TaskCompleted, action: CompleteJob}]
    template:
      spec:
        nodeName: a
        hostNetwork: @ON_HOST@
        restartPolicy: Never
        hostAliases: [{ip: 127.0.0.9, hostnames: [pinned]}]
        containers:
        - name: main
          image: "@IMAGE@"
          command: [sh, -c]
          args:
          - |
            for host in $(cat /etc/volcano/worker.host); do
              until grep -q $host /etc/hosts && wget -q -O - http://$host:@PORT@/who; do sleep 0.1; done 2> /dev/null
            done
            grep -c pinned /etc/hosts
            @ON_HOST@ || wget -O - http://wide-worker-0:81/ 2>&1 | grep -o refused
  - name: worker
    replicas: @WORKERS@
    dependsOn: {name: [master]}
    template:
      spec:
        nodeName: b
        hostNetwork: @ON_HOST@
        restartPolicy: Never
        containers:
        - name: serve
          image: "@IMAGE@"
          command: [sh, -c, 'trap exit TERM; echo $ORCH_HOST$ORCH_INDEX > /tmp/who; httpd -f -p @PORT@ -h /tmp & wait']
          ports: [{containerPort: @PORT@}]
"#;

/// What the master printed.
fn run_on_two_hosts(on_host_network: bool, workers: u32) -> Vec<String> {
    let server = ListeningServer::start();
    let _agents = [server.join("a"), server.join("b")];
    let port = TcpListener::bind("0.0.0.0:0").and_then(|it| it.local_addr()).unwrap().port();
    let job = (SPREAD.replace("@IMAGE@", server.sandbox.image()))
        .replace("@ON_HOST@", &on_host_network.to_string())
        .replace("@WORKERS@", &workers.to_string())
        .replace("@PORT@", &port.to_string());
    server.submit(&job);
    server.wait_for_phase("wide", "completed");
    let logs = server.ok(&["logs", "wide", "--group", "master"]);
    logs.lines().filter_map(|line| line.rsplit(' ').next()).map(Into::into).collect()
}

#[test]
fn pods_on_bridges_of_different_hosts_reach_each_other_by_name() {
    if !has_docker() || !rustix::process::geteuid().is_root() {
        return skip("Docker and root");
    }
    assert_eq!(run_on_two_hosts(false, 2), ["b0", "b1", "1", "refused"]);
}

#[test]
fn pods_on_their_hosts_networks_reach_each_other_by_name() {
    if !has_docker() {
        return skip("Docker");
    }
    assert_eq!(run_on_two_hosts(true, 1), ["b0", "1"]);
}

#[test]
fn a_folders_queue_and_secrets_are_stored_once_and_stay_out_of_the_log() {
    let machine = Machine::up();
    let folder = machine.sandbox.root().join("jobs");
    std::fs::create_dir(&folder).unwrap();
    let unplaceable =
        "nodeSelector: {pool: none}\n        runtimeClassName: x\n        restartPolicy:";
    machine.sandbox.write(
        "jobs/ring.yaml",
        GANG.replace("@IMAGE@", "app:1").replace("restartPolicy:", unplaceable),
    );
    machine.sandbox.write("jobs/README.md", "# Jobs");
    let folder = folder.to_str().unwrap();

    let before = machine.seq();
    machine.run(&["run", "--detach", folder]).exits(2).says("`runtimeClassName` is not supported");
    machine.run(&["plan", "--skip-unsupported", folder]).exits(0).says("A run sets the queue lab");
    assert_eq!(machine.seq(), before);

    let run = || machine.run(&["run", "--detach", "--skip-unsupported", "-n", "team", folder]);
    run().exits(0).says("dropped: ").says("README.md: skipped");
    assert!(run().exits(0).stdout.contains("nothing changed"));
    let secrets = machine.json(&["secret", "list", "-n", "team"])["secrets"].take();
    let names = ["keys/empty", "keys/token", "ring-ssh/id_rsa", "ring-ssh/id_rsa.pub"];
    assert_eq!(column(&secrets, "name"), json!(names));
    assert_eq!(column(&secrets, "version"), json!([1, 1, 1, 1]));
    assert_eq!(machine.json(&["queue", "show", "lab"])["weight"], 2);
    let log = json!(machine.events(&[])).to_string();
    assert!(
        log.contains("keys/token") && !log.contains("correct-horse") && !log.contains("PRIVATE")
    );
}

#[test]
fn a_private_ssh_key_is_not_replaced_for_want_of_its_public_half() {
    let machine = Machine::up();
    let pod = "{restartPolicy: Never, containers: [{name: c, image: none}]}";
    let tasks = format!("[{{name: t, replicas: 1, template: {{spec: {pod}}}}}]");
    let header = "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {name: own}";
    let spec = format!("spec: {{plugins: {{ssh: [], svc: []}}, tasks: {tasks}}}");
    machine.sandbox.write("job.yaml", format!("{header}\n{spec}"));
    machine.set_secret("own-ssh/id_rsa", "mine");
    machine.run(&["run", "--detach", "job.yaml"]).exits(1).says("own-ssh/id_rsa.pub is not");
    assert_eq!(machine.events(&["--kind", "secret_set"]).len(), 1);
}
