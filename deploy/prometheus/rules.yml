# Every web process reports the same figures, so the rules take `max` and never `sum`.
groups:
  - name: lanework
    rules:
      # Lanework cannot report these three itself.
      - alert: LaneworkNotScraped
        expr: absent(lanework_redis_up)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Prometheus gets no metrics from Lanework."}

      - alert: LaneworkRedisDown
        expr: max by (job) (lanework_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Lanework cannot reach Redis."}

      - alert: LaneworkNothingRuns
        expr: max by (job) (lanework_schedulers) == 0 unless max by (job) (lanework_queue_workers) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No scheduler or worker runs, so no job runs and no alert is raised."}

      # Lanework's own alerts, with an `owner` label for Alertmanager to route by.
      - alert: LaneworkAlert
        expr: max by (job, kind, subject, owner) (lanework_alert_open) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.kind }} on {{ $labels.subject }}. See `lanework status`."}

      - alert: LaneworkTaskFailing
        expr: |
          max by (job, queue, task) (rate(lanework_errors_total[15m])) > 0.01
          unless max by (job, queue, task) (rate(lanework_jobs_finished_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Task {{ $labels.task }} keeps failing, and none of its jobs finishes."}
