# Each pod waits for the rank table, as Ascend's scripts do.
apiVersion: v1
kind: ConfigMap
metadata: {name: rings-config-ranks}
data: {hccl.json: '{"status":"initializing"}'}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: ranks
  labels: {ring-controller.atlas: ascend-910}
spec:
  tasks:
  - name: train
    replicas: 2
    template:
      spec:
        restartPolicy: Never
        volumes: [{name: ring, configMap: {name: rings-config-ranks}}]
        containers:
        - name: train
          image: busybox:test
          command: [sh, -c, 'until grep completed /config/hccl.json; do sleep 0.2; done']
          resources: {limits: {huawei.com/Ascend910: 2}}
          volumeMounts: [{name: ring, mountPath: /config}]
