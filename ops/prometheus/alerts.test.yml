# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a cluster that is well raises no alert
    interval: 1m
    input_series:
      - {series: 'up{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'up{job="orch-agent", instance="a"}', values: 1x70}
      - {series: 'orch_server_leader{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'orch_server_ready{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'orch_inventory_waiting_machines{job="orch-server", instance="s"}', values: 0x70}
      - {series: 'orch_server_clock_skew_seconds{job="orch-server", instance="s"}', values: 0.01x70}
      - {series: 'orch_log_ahead_of_clock_seconds{job="orch-server", instance="s"}', values: 0x70}
      - {series: 'orch_events_total{job="orch-server", instance="s", kind="leader_elected"}', values: 1x70}
      - {series: 'orch_events_total{job="orch-server", instance="s", kind="host_lost"}', values: 1x70}
      - {series: 'orch_hosts{job="orch-server", instance="s", state="lost"}', values: 1x70}
      - {series: 'orch_append_failures_total{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'orch_controller_paused{job="orch-server", instance="s", controller="cron"}', values: 0x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="0.25"}', values: 0+9x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="1"}', values: 0+9x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="+Inf"}', values: 0+9x70}
      - {series: 'orch_log_damaged{job="orch-server", instance="s"}', values: 1 0x69}
      - {series: 'orch_copy_lag_records{job="orch-server", instance="s"}', values: 2x70}
      - {series: 'orch_projection_lag_events{job="orch-server", instance="s", projection="publisher"}', values: 5x70}
      - {series: 'orch_projection_lag_events{job="orch-server", instance="s", projection="snapshot"}', values: 19000x70}
      - {series: 'orch_blocked_jobs{job="orch-server", instance="s"}', values: 1x20 0x50}
      - {series: 'orch_silences_total{job="orch-server", instance="s"}', values: 3x70}
      - {series: 'orch_task_restarts_total{job="orch-server", instance="s"}', values: 3x70}
      - {series: 'orch_allocated_cpu_cores{job="orch-server", instance="s", state="ready"}', values: 50x70}
      - {series: 'orch_capacity_cpu_cores{job="orch-server", instance="s", state="ready"}', values: 100x70}
      - {series: 'orch_allocated_memory_bytes{job="orch-server", instance="s", state="ready"}', values: 50x70}
      - {series: 'orch_capacity_memory_bytes{job="orch-server", instance="s", state="ready"}', values: 100x70}
      - {series: 'orch_job_wanted_instances{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 3x70}
      - {series: 'orch_job_healthy_instances{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 3x59 2x10}
      - {series: 'orch_job_restarts_total{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 0x40 0+2x4 8x25}
      - {series: 'orch_job_wanted_instances{job="orch-server", instance="s", namespace="shop", job_name="sweep", group="g", kind="batch"}', values: 1000x70}
      - {series: 'orch_job_healthy_instances{job="orch-server", instance="s", namespace="shop", job_name="sweep", group="g", kind="batch"}', values: 20x70}
      - {series: 'orch_job_restarts_total{job="orch-server", instance="s", namespace="shop", job_name="sweep", group="g", kind="batch"}', values: 0+1x70}
      - {series: 'orch_schedule_success_due_timestamp_seconds{job="orch-server", instance="s", namespace="shop", job_name="hourly"}', values: 1800x70}
      - {series: 'orch_jobs_without_series{job="orch-server", instance="s", class="batch"}', values: 900x70}
      - {series: 'orch_agent_connected{job="orch-agent", instance="a"}', values: 1x70}
      - {series: 'orch_agent_disk_full{job="orch-agent", instance="a"}', values: 0x70}
      - {series: 'orch_agent_journal_failures_total{job="orch-agent", instance="a"}', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: []
  - name: each kind of trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="orch-server", instance="s"}', values: 0x70}
      - {series: 'up{job="orch-agent", instance="a"}', values: 0x70}
      - {series: 'orch_server_leader{job="orch-server", instance="s"}', values: 0x70}
      - {series: 'orch_server_ready{job="orch-server", instance="s"}', values: 0x70}
      - {series: 'orch_inventory_waiting_machines{job="orch-server", instance="s"}', values: 4x70}
      - {series: 'orch_server_clock_skew_seconds{job="orch-server", instance="s"}', values: 60x70}
      - {series: 'orch_log_ahead_of_clock_seconds{job="orch-server", instance="s"}', values: 3600x70}
      - {series: 'orch_events_total{job="orch-server", instance="s", kind="leader_elected"}', values: 0+1x70}
      - {series: 'orch_events_total{job="orch-server", instance="s", kind="host_lost"}', values: 0+1x70}
      - {series: 'orch_hosts{job="orch-server", instance="s", state="lost"}', values: 1x70}
      - {series: 'orch_append_failures_total{job="orch-server", instance="s"}', values: 0+2x70}
      - {series: 'orch_controller_paused{job="orch-server", instance="s", controller="cron"}', values: 1x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="0.25"}', values: 0x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="1"}', values: 0+9x70}
      - {series: 'orch_append_latency_seconds_bucket{job="orch-server", instance="s", le="+Inf"}', values: 0+9x70}
      - {series: 'orch_log_damaged{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'orch_copy_lag_records{job="orch-server", instance="s"}', values: 500x70}
      - {series: 'orch_projection_lag_events{job="orch-server", instance="s", projection="publisher"}', values: 5000x70}
      - {series: 'orch_blocked_jobs{job="orch-server", instance="s"}', values: 1x70}
      - {series: 'orch_silences_total{job="orch-server", instance="s"}', values: 0+2x70}
      - {series: 'orch_task_restarts_total{job="orch-server", instance="s"}', values: 0+1x70}
      - {series: 'orch_allocated_cpu_cores{job="orch-server", instance="s", state="ready"}', values: 99x70}
      - {series: 'orch_capacity_cpu_cores{job="orch-server", instance="s", state="ready"}', values: 100x70}
      - {series: 'orch_allocated_memory_bytes{job="orch-server", instance="s", state="ready"}', values: 99x70}
      - {series: 'orch_capacity_memory_bytes{job="orch-server", instance="s", state="ready"}', values: 100x70}
      - {series: 'orch_job_wanted_instances{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 3x70}
      - {series: 'orch_job_healthy_instances{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 2x70}
      - {series: 'orch_job_restarts_total{job="orch-server", instance="s", namespace="shop", job_name="web", group="g", kind="service"}', values: 0+2x70}
      - {series: 'orch_schedule_success_due_timestamp_seconds{job="orch-server", instance="s", namespace="shop", job_name="hourly"}', values: 120x70}
      - {series: 'orch_jobs_without_series{job="orch-server", instance="s", class="lasting"}', values: 4x70}
      - {series: 'orch_agent_connected{job="orch-agent", instance="a"}', values: 0x70}
      - {series: 'orch_agent_disk_full{job="orch-agent", instance="a"}', values: 1x70}
      - {series: 'orch_agent_journal_failures_total{job="orch-agent", instance="a"}', values: 0+1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="OrchServerDown"}', value: 1}
          - {labels: '{alertname="OrchNoLeader"}', value: 1}
          - {labels: '{alertname="OrchServerNotReady"}', value: 1}
          - {labels: '{alertname="OrchLeaderFlapping"}', value: 1}
          - {labels: '{alertname="OrchClockSkew"}', value: 1}
          - {labels: '{alertname="OrchClockBehindLog"}', value: 1}
          - {labels: '{alertname="OrchControllerPaused"}', value: 1}
          - {labels: '{alertname="OrchAppendsFailing"}', value: 1}
          - {labels: '{alertname="OrchAppendsSlow"}', value: 1}
          - {labels: '{alertname="OrchLogDamaged"}', value: 1}
          - {labels: '{alertname="OrchCopyBehind"}', value: 1}
          - {labels: '{alertname="OrchPublisherBehind"}', value: 1}
          - {labels: '{alertname="OrchHostsLost"}', value: 1}
          - {labels: '{alertname="OrchInventoryLacksMachines"}', value: 1}
          - {labels: '{alertname="OrchJobsBlocked"}', value: 1}
          - {labels: '{alertname="OrchHostsIgnoreOffers"}', value: 1}
          - {labels: '{alertname="OrchTasksCrashLooping"}', value: 1}
          - {labels: '{alertname="OrchCpuNearlyFull"}', value: 1}
          - {labels: '{alertname="OrchMemoryNearlyFull"}', value: 1}
          - {labels: '{alertname="OrchServiceBelowCount"}', value: 1}
          - {labels: '{alertname="OrchJobCrashLooping"}', value: 1}
          - {labels: '{alertname="OrchScheduleNotSucceeding"}', value: 1}
          - {labels: '{alertname="OrchJobsWithoutSeries"}', value: 1}
          - {labels: '{alertname="OrchAgentDown"}', value: 1}
          - {labels: '{alertname="OrchAgentDisconnected"}', value: 1}
          - {labels: '{alertname="OrchAgentDiskFull"}', value: 1}
          - {labels: '{alertname="OrchAgentJournalFailing"}', value: 1}
