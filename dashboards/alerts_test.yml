# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: 'fairing_store_healthy{instance="n1"}'
        values: 1x5 stale
    alert_rule_test:
      - alertname: FairingManagerDown
        eval_time: 7m
      - alertname: FairingManagerDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No manager answers. Running jobs go on, but none starts."
              action: "Look at the manager's log with `journalctl -u fairing`, and start it again."

  - interval: 1m
    input_series:
      - series: 'up{job="fairing",instance="n2"}'
        values: 1x4 0x10
    alert_rule_test:
      - alertname: FairingAgentDown
        eval_time: 9m
      - alertname: FairingAgentDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: fairing, instance: n2 }
            exp_annotations:
              summary: "Prometheus cannot reach the agent on n2."
              action: "Run `fairing doctor` there, and check that its `metrics` address is not on loopback."

  - interval: 1m
    input_series:
      - series: 'fairing_host_state{host="n2",state="unknown"}'
        values: 1x10
      - series: 'fairing_host_state{host="n1",state="up"}'
        values: 1x10
    alert_rule_test:
      - alertname: FairingHostSilent
        eval_time: 4m
      - alertname: FairingHostSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, host: n2 }
            exp_annotations:
              summary: "The manager does not hear from n2, whose jobs keep their resources."
              action: "Bring the host back, or give up on it with `fairing hosts remove`."

  - interval: 1m
    input_series:
      - series: 'fairing_host_state{host="n2",state="draining"}'
        values: 1x70
    alert_rule_test:
      - alertname: FairingHostDraining
        eval_time: 59m
      - alertname: FairingHostDraining
        eval_time: 61m
        exp_alerts:
          - exp_labels: { severity: info, host: n2 }
            exp_annotations:
              summary: "n2 has taken no work for an hour."
              action: "See the reason in `fairing hosts`. A drain by hand ends with `fairing hosts resume`."

  - interval: 1m
    input_series:
      - series: 'fairing_store_healthy'
        values: 1x4 0x5
    alert_rule_test:
      - alertname: FairingStoreRefusesWork
        eval_time: 4m
      - alertname: FairingStoreRefusesWork
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "The store is full or damaged, so new jobs are refused."
              action: "Read the manager's /healthz. Make room on its disk, or restore a backup."

  - interval: 1m
    input_series:
      - series: 'fairing_store_commit_duration_seconds_bucket{le="0.25"}'
        values: 0+10x15 150x20
      - series: 'fairing_store_commit_duration_seconds_bucket{le="1"}'
        values: 0+10x35
      - series: 'fairing_store_commit_duration_seconds_bucket{le="+Inf"}'
        values: 0+10x35
    alert_rule_test:
      - alertname: FairingStoreSlow
        eval_time: 15m
      - alertname: FairingStoreSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "One commit in ten takes more than 250 ms, and every submission waits for one."
              action: "Find what else uses the manager's disk, or move its folder to a local SSD."

  - interval: 1m
    input_series:
      - series: 'fairing_tasks_ended_total{state="lost"}'
        values: 0x5 1x5
      - series: 'fairing_tasks_ended_total{state="failed"}'
        values: 0+1x10
    alert_rule_test:
      - alertname: FairingJobsLost
        eval_time: 5m
      - alertname: FairingJobsLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Jobs have been lost with their host or its keeper."
              action: "Find them with `fairing jobs --all`, and ask `fairing why` which host it was."

  - interval: 1m
    input_series:
      - series: 'fairing_oldest_pending_job_age_seconds'
        values: 172500+60x30
    alert_rule_test:
      - alertname: FairingJobWaitsLong
        eval_time: 10m
      - alertname: FairingJobWaitsLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: "A job has been pending for two days."
              action: "Ask `fairing why` about the first pending job in `fairing jobs`."

  - interval: 1m
    input_series:
      - series: 'fairing_fence_resets_total{instance="n2",reason="timed_out"}'
        values: 0x5 1x5 5x5
    alert_rule_test:
      - alertname: FairingFencesTimeOut
        eval_time: 10m
      - alertname: FairingFencesTimeOut
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n2 }
            exp_annotations:
              summary: "Fences keep timing out on n2."
              action: "Its log names the missing ranks. If they are always on one host, check that host's network."

  - interval: 1m
    input_series:
      - series: 'fairing_reports_total{outcome="version"}'
        values: 0+1x20
      - series: 'fairing_reports_total{outcome="accepted"}'
        values: 0+9x20
    alert_rule_test:
      - alertname: FairingReportsRefused
        eval_time: 9m
      - alertname: FairingReportsRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, outcome: version }
            exp_annotations:
              summary: "The manager keeps refusing reports as version."
              action: "Its log names the host. Give that the manager's release, or stop its agent if it was removed."

  - interval: 1m
    input_series:
      - series: 'fairing_start_time_seconds{instance="n2"}'
        values: 1x5 2 3 4 5 5
    alert_rule_test:
      - alertname: FairingAgentRestarts
        eval_time: 8m
      - alertname: FairingAgentRestarts
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n2 }
            exp_annotations:
              summary: "The agent on n2 keeps restarting."
              action: "Read the end of each of its runs in `journalctl -u fairing`."

  - interval: 1m
    input_series:
      - series: 'fairing_actor_panics_total{instance="n2",actor="guard"}'
        values: 0x5 1x5
    alert_rule_test:
      - alertname: FairingActorPanics
        eval_time: 5m
      - alertname: FairingActorPanics
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n2, actor: guard }
            exp_annotations:
              summary: "The actor guard has panicked on n2."
              action: "Find `panic` in that agent's log, and report it to whoever wrote the actor."
