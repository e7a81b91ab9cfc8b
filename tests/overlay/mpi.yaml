# No port is declared. Each worker is on another host.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: reduce}
spec:
  plugins: {mpi: [], ssh: [], svc: []}
  tasks:
  - name: master
    replicas: 1
    policies: [{event: TaskCompleted, action: CompleteJob}]
    template:
      spec:
        restartPolicy: OnFailure
        containers:
        - name: master
          image: mpi:test
          command: [sh, -c, 'mpiexec --allow-run-as-root --host "$MPI_HOST" -np 2 python3 /program/reduce.py']
          volumeMounts: &mounts [{name: program, mountPath: /program}]
        volumes: &volumes [{name: program, configMap: {name: program}}]
  - name: worker
    replicas: 2
    template:
      spec:
        restartPolicy: OnFailure
        terminationGracePeriodSeconds: 1
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {volcano.sh/job-name: reduce, volcano.sh/task-spec: worker}}
        containers:
        - name: worker
          image: mpi:test
          command: [sh, -c, 'echo "$ORCH_HOST" > /host; mkdir -p /run/sshd; exec /usr/sbin/sshd -D -e']
          volumeMounts: *mounts
        volumes: *volumes
---
apiVersion: v1
kind: ConfigMap
metadata: {name: program}
data:
  reduce.py: |
    from array import array
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    own = array("q", [world.rank + 1]) * 1_000_000
    summed = array("q", own)
    world.Allreduce(own, summed, MPI.SUM)
    hosts = world.gather(open("/host").read().strip())
    if world.rank == 0:
        print("sum", sum(summed), "on", *sorted(hosts))
