# Each alert is quiet at one time, and fires at another.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'fleet_engine_leader_start_time{instance="a"}', values: '9 9 0x9'}
      - {series: 'fleet_engine_leader_start_time{instance="b"}', values: '0x11'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetNoLeader, exp_alerts: []}
      - eval_time: 5m
        alertname: FleetNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No engine leads, so nothing is scheduled. Run `fleetctl doctor`."}

  - interval: 1m
    input_series:
      - {series: 'fleet_ready{instance="a"}', values: '1 1 stale'}
    alert_rule_test:
      - {eval_time: 4m, alertname: FleetNotScraped, exp_alerts: []}
      - eval_time: 9m
        alertname: FleetNotScraped
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No fleetd has been scraped, so no other alert can fire. Run `fleetctl doctor`."}

  - interval: 1m
    input_series:
      - {series: 'up{job="fleet", instance="a"}', values: '1 0x9'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetMachineDown, exp_alerts: []}
      - eval_time: 7m
        alertname: FleetMachineDown
        exp_alerts:
          - exp_labels: {severity: warning, job: fleet, instance: a}
            exp_annotations: {summary: "The fleetd of a cannot be reached."}

  - interval: 1m
    input_series:
      - {series: 'fleet_ready{instance="a"}', values: '1 0x9'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetMachineNotReady, exp_alerts: []}
      - eval_time: 7m
        alertname: FleetMachineNotReady
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is not carrying out its assignments."}

  - interval: 1m
    input_series:
      - {series: 'fleet_unit_ready{instance="a", unit="api@2.service"}', values: '1 0x9'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetUnitNotReady, exp_alerts: []}
      - eval_time: 7m
        alertname: FleetUnitNotReady
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, unit: api@2.service}
            exp_annotations: {summary: "api@2.service on a is not ready."}

  - interval: 1m
    input_series:
      - {series: 'fleet_unit_restarts_total{instance="a", unit="api@2.service"}', values: '0 0 1 1+1x9'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetUnitRestarting, exp_alerts: []}
      - eval_time: 9m
        alertname: FleetUnitRestarting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, unit: api@2.service}
            exp_annotations: {summary: "api@2.service on a keeps restarting."}

  - interval: 1m
    input_series:
      - {series: 'fleet_cluster_units{instance="a", state="unplaced"}', values: '0 2 2 stale'}
      - {series: 'fleet_cluster_units{instance="b", state="unplaced"}', values: '_ _ _ 2x9'}
    alert_rule_test:
      - {eval_time: 3m, alertname: FleetUnitsUnplaced, exp_alerts: []}
      - eval_time: 7m
        alertname: FleetUnitsUnplaced
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Some units have no machine. Run `fleetctl doctor`."}

  - interval: 1m
    input_series:
      - {series: 'fleet_rollout_state{instance="a", stack="shop", state="stalled"}', values: '_ _ 1x9'}
    alert_rule_test:
      - {eval_time: 1m, alertname: FleetRolloutStalled, exp_alerts: []}
      - eval_time: 4m
        alertname: FleetRolloutStalled
        exp_alerts:
          - exp_labels: {severity: critical, stack: shop}
            exp_annotations: {summary: "The rollout of shop has stalled."}

  - interval: 1m
    input_series:
      - {series: 'fleet_rollout_state{instance="a", stack="shop", state="awaiting-promotion"}', values: '1x200'}
    alert_rule_test:
      - {eval_time: 1h, alertname: FleetRolloutWaiting, exp_alerts: []}
      - eval_time: 3h
        alertname: FleetRolloutWaiting
        exp_alerts:
          - exp_labels: {severity: warning, stack: shop}
            exp_annotations: {summary: "The rollout of shop is waiting for an operator."}

  - interval: 1m
    input_series:
      - {series: 'fleet_job_problem{instance="a", unit="backup.service", problem="overdue"}', values: '_ _ 1x9'}
    alert_rule_test:
      - {eval_time: 1m, alertname: FleetJobProblem, exp_alerts: []}
      - eval_time: 4m
        alertname: FleetJobProblem
        exp_alerts:
          - exp_labels: {severity: warning, unit: backup.service, problem: overdue}
            exp_annotations: {summary: "The job backup.service is overdue."}

  - interval: 1m
    input_series:
      - {series: 'fleet_certificate_expiry_timestamp_seconds{instance="a", certificate="host"}', values: '608400x200'}
    alert_rule_test:
      - {eval_time: 1h, alertname: FleetCertificateExpiring, exp_alerts: []}
      - eval_time: 3h
        alertname: FleetCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, certificate: host}
            exp_annotations: {summary: "The host certificate of a expires within a week."}
