# Every server reports the metrics that follow from the log, so rules on those take the `max`.
# With several clusters in one Prometheus, add the label that tells them apart to each `by (job)`.
groups:
  - name: orch-servers
    rules:
      - alert: OrchServerDown
        expr: up{job="orch-server"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.instance }} does not answer, or refuses the token."
      - alert: OrchNoLeader
        expr: max by (job) (orch_server_leader) == 0 or max by (job) (up{job="orch-server"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server leads. Tasks keep running, and nothing is placed."
      - alert: OrchServerNotReady
        expr: orch_server_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Server {{ $labels.instance }} cannot write or reach a leader; `orch status` on it says why."
      - alert: OrchLeaderFlapping
        expr: max by (job) (increase(orch_events_total{kind="leader_elected"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "More than 5 elections in 15 minutes."
      - alert: OrchClockSkew
        expr: orch_server_clock_skew_seconds > 5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The clock of server {{ $labels.instance }} differs from the others'. Beyond 30 s it does not lead."
      - alert: OrchClockBehindLog
        expr: max by (job) (orch_log_ahead_of_clock_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Events are dated in the future. Check the servers' clocks."
      - alert: OrchControllerPaused
        expr: max by (job, controller) (orch_controller_paused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller {{ $labels.controller }} has failed. `orch status` says why."
      - alert: OrchAppendsFailing
        expr: increase(orch_append_failures_total[5m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Appends of server {{ $labels.instance }} fail."
      - alert: OrchAppendsSlow
        expr: histogram_quantile(0.99, rate(orch_append_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Appends of server {{ $labels.instance }} take over half a second; look at its disk and at NATS."
      - alert: OrchLogDamaged
        expr: orch_log_damaged == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The log on {{ $labels.instance }} is damaged; `orch status` on it names the way back."
      - alert: OrchCopyBehind
        expr: orch_copy_lag_records > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The copy of the log on {{ $labels.instance }} is behind."
      - alert: OrchPublisherBehind
        expr: orch_projection_lag_events{projection="publisher"} > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Subscribers on NATS are not getting the events."
  - name: orch-work
    rules:
      - alert: OrchHostsLost
        expr: >-
          max by (job) (increase(orch_events_total{kind="host_lost"}[30m])) > 0
          and max by (job) (orch_hosts{state="lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A host was lost in the last half hour; `orch host list` names it."
      - alert: OrchInventoryLacksMachines
        expr: max by (job) (orch_inventory_waiting_machines) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The inventory lacks machines, which will be removed; `orch inventory status` says when."
      - alert: OrchJobsBlocked
        expr: max by (job) (orch_blocked_jobs) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs cannot be placed; `orch why JOB` says why."
      - alert: OrchHostsIgnoreOffers
        expr: max by (job) (increase(orch_silences_total[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hosts let the deadlines of offers pass."
      - alert: OrchTasksCrashLooping
        expr: max by (job) (increase(orch_task_restarts_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tasks keep restarting; `orch status` shows their jobs."
      - alert: OrchCpuNearlyFull
        expr: >-
          max by (job) (orch_allocated_cpu_cores{state="ready"}
          / orch_capacity_cpu_cores{state="ready"}) > 0.95
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Over 95% of the ready hosts' cores are allocated."
      - alert: OrchMemoryNearlyFull
        expr: >-
          max by (job) (orch_allocated_memory_bytes{state="ready"}
          / orch_capacity_memory_bytes{state="ready"}) > 0.95
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Over 95% of the ready hosts' memory is allocated."
  - name: orch-jobs
    rules:
      - alert: OrchServiceBelowCount
        expr: >-
          max by (job, namespace, job_name, group) (orch_job_healthy_instances{kind!="batch"})
          < max by (job, namespace, job_name, group) (orch_job_wanted_instances)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.job_name }} has too few healthy instances of {{ $labels.group }}; `orch why` tells the cause."
      - alert: OrchJobCrashLooping
        # The bar rises with the count, so that a large group's odd restarts are no loop.
        expr: >-
          max by (job, namespace, job_name, group) (increase(orch_job_restarts_total[15m]))
          > clamp_min(max by (job, namespace, job_name, group) (orch_job_wanted_instances) / 10, 5)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.job_name }} keeps restarting; `orch why` shows its last words."
      - alert: OrchScheduleNotSucceeding
        # The hour is for the run of that tick to finish.
        expr: time() - max by (job, namespace, job_name) (orch_schedule_success_due_timestamp_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "No run of {{ $labels.namespace }}/{{ $labels.job_name }} has completed for two ticks and an hour; `orch status` lists them."
      - alert: OrchJobsWithoutSeries
        expr: max by (job) (orch_jobs_without_series{class="lasting"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some services or schedules have no series, and so raise no alert. Scrape each namespace apart."
  - name: orch-agents
    rules:
      - alert: OrchAgentDown
        expr: up{job="orch-agent"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.instance }} does not answer."
      - alert: OrchAgentDisconnected
        expr: orch_agent_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.instance }} has no session with a server."
      - alert: OrchAgentDiskFull
        expr: orch_agent_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.instance }} declines work, since its disk is full."
      - alert: OrchAgentJournalFailing
        expr: increase(orch_agent_journal_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.instance }} cannot write its journal, and so starts nothing."
