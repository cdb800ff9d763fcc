groups:
  - name: fairing
    rules:
      - alert: FairingManagerDown
        expr: absent(fairing_store_healthy)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No manager answers. Running jobs go on, but none starts."
          action: "Look at the manager's log with `journalctl -u fairing`, and start it again."

      - alert: FairingAgentDown
        expr: up{job="fairing"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Prometheus cannot reach the agent on {{ $labels.instance }}."
          action: "Run `fairing doctor` there, and check that its `metrics` address is not on loopback."

      - alert: FairingHostSilent
        expr: max by (host) (fairing_host_state{state="unknown"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The manager does not hear from {{ $labels.host }}, whose jobs keep their resources."
          action: "Bring the host back, or give up on it with `fairing hosts remove`."

      - alert: FairingHostDraining
        expr: max by (host) (fairing_host_state{state="draining"}) == 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.host }} has taken no work for an hour."
          action: "See the reason in `fairing hosts`. A drain by hand ends with `fairing hosts resume`."

      - alert: FairingStoreRefusesWork
        expr: max(fairing_store_healthy) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store is full or damaged, so new jobs are refused."
          action: "Read the manager's /healthz. Make room on its disk, or restore a backup."

      - alert: FairingStoreSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(fairing_store_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One commit in ten takes more than 250 ms, and every submission waits for one."
          action: "Find what else uses the manager's disk, or move its folder to a local SSD."

      - alert: FairingJobsLost
        expr: sum(increase(fairing_tasks_ended_total{state="lost"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs have been lost with their host or its keeper."
          action: "Find them with `fairing jobs --all`, and ask `fairing why` which host it was."

      - alert: FairingJobWaitsLong
        expr: max(fairing_oldest_pending_job_age_seconds) > 2 * 86400
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "A job has been pending for two days."
          action: "Ask `fairing why` about the first pending job in `fairing jobs`."

      - alert: FairingFencesTimeOut
        expr: sum by (instance) (increase(fairing_fence_resets_total{reason="timed_out"}[30m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "Fences keep timing out on {{ $labels.instance }}."
          action: "Its log names the missing ranks. If they are always on one host, check that host's network."

      - alert: FairingReportsRefused
        expr: sum by (outcome) (rate(fairing_reports_total{outcome!~"accepted|old"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The manager keeps refusing reports as {{ $labels.outcome }}."
          action: "Its log names the host. Give that the manager's release, or stop its agent if it was removed."

      - alert: FairingAgentRestarts
        expr: changes(fairing_start_time_seconds[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps restarting."
          action: "Read the end of each of its runs in `journalctl -u fairing`."

      - alert: FairingActorPanics
        expr: sum by (instance, actor) (increase(fairing_actor_panics_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The actor {{ $labels.actor }} has panicked on {{ $labels.instance }}."
          action: "Find `panic` in that agent's log, and report it to whoever wrote the actor."
