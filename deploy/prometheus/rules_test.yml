rule_files: [rules.yml]
tests:
  - name: Redis is down
    interval: 1m
    input_series:
      - {series: 'lanework_redis_up{job="q"}', values: 1 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: LaneworkRedisDown, exp_alerts: []}
      - eval_time: 5m
        alertname: LaneworkRedisDown
        exp_alerts:
          - exp_labels: {job: q, severity: critical}
            exp_annotations: {summary: "Lanework cannot reach Redis."}

  - name: two web processes give one alert
    interval: 1m
    input_series:
      - {series: 'lanework_alert_open{job="q",instance="a",kind="dead_queue",subject="mail",owner="ops"}', values: 1x5}
      - {series: 'lanework_alert_open{job="q",instance="b",kind="dead_queue",subject="mail",owner="ops"}', values: 1x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: LaneworkAlert
        exp_alerts:
          - exp_labels: {job: q, kind: dead_queue, subject: mail, owner: ops, severity: warning}
            exp_annotations: {summary: "dead_queue on mail. See `lanework status`."}

  - name: the last worker stops while no scheduler runs
    interval: 1m
    input_series:
      - {series: 'lanework_schedulers{job="q"}', values: 0x30}
      - {series: 'lanework_queue_workers{job="q",queue="mail"}', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: LaneworkNothingRuns, exp_alerts: []}
      - eval_time: 20m
        alertname: LaneworkNothingRuns
        exp_alerts:
          - exp_labels: {job: q, severity: critical}
            exp_annotations: {summary: "No scheduler or worker runs, so no job runs and no alert is raised."}
