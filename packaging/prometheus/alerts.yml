# Alerts for a cluster that is scraped as in prometheus.yml. `promtool test rules alerts_test.yml`
# tests them.
groups:
  - name: fleetd
    rules:
      - alert: FleetNoLeader
        expr: max(fleet_engine_leader_start_time) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No engine leads, so nothing is scheduled. Run `fleetctl doctor`.

      - alert: FleetNotScraped
        expr: absent(fleet_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No fleetd has been scraped, so no other alert can fire. Run `fleetctl doctor`.

      - alert: FleetMachineDown
        expr: up{job="fleet"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The fleetd of {{ $labels.instance }} cannot be reached.

      - alert: FleetMachineNotReady
        expr: fleet_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not carrying out its assignments."

      - alert: FleetUnitNotReady
        expr: fleet_unit_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.unit }} on {{ $labels.instance }} is not ready."

      - alert: FleetUnitRestarting
        expr: increase(fleet_unit_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.unit }} on {{ $labels.instance }} keeps restarting."

      # The alerts below leave out the instance, so that a new leader does not start them afresh.
      - alert: FleetUnitsUnplaced
        expr: max(fleet_cluster_units{state="unplaced"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Some units have no machine. Run `fleetctl doctor`.

      - alert: FleetRolloutStalled
        expr: max by (stack) (fleet_rollout_state{state="stalled"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The rollout of {{ $labels.stack }} has stalled.

      - alert: FleetRolloutWaiting
        expr: max by (stack) (fleet_rollout_state{state=~"paused|awaiting-promotion"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.stack }} is waiting for an operator.

      - alert: FleetJobProblem
        expr: max by (unit, problem) (fleet_job_problem) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The job {{ $labels.unit }} is {{ $labels.problem }}.

      # Certificates are renewed halfway through their life.
      - alert: FleetCertificateExpiring
        expr: fleet_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within a week.
