# Prometheus rules for targets that carry a `fleet` label. The chart narrows each selector to its own release.
# docs/monitoring.md says what to do for each alert.
groups:
  - name: scanfleet
    rules:
      - alert: ScanfleetNoCoordinator
        expr: absent(scanfleet_workers{fleet!=""})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No coordinator is reporting metrics.

      - alert: ScanfleetNoWorkers
        expr: max by (namespace, fleet) (scanfleet_workers{fleet!=""}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fleet }} has no workers, so its scans fail."

      - alert: ScanfleetEtcdUnreachable
        expr: scanfleet_etcd_connected{fleet!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd."

      - alert: ScanfleetScansFailing
        expr: |
          sum by (namespace, fleet) (rate(scanfleet_scans_total{fleet!="", outcome="error"}[10m]))
            / sum by (namespace, fleet) (rate(scanfleet_scans_total{fleet!=""}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the scans of {{ $labels.fleet }} fail."

      - alert: ScanfleetBacklog
        expr: |
          sum by (namespace, fleet) (avg_over_time(scanfleet_backlog_tasks{fleet!=""}[5m]))
            > 256 * max by (namespace, fleet) (scanfleet_workers{fleet!=""})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} tasks are waiting for the workers of {{ $labels.fleet }}."

      - alert: ScanfleetStoreSlow
        expr: |
          histogram_quantile(0.9,
            sum by (namespace, fleet, le) (rate(scanfleet_store_request_seconds_bucket{fleet!=""}[10m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the store requests of {{ $labels.fleet }} take over 2 seconds."

      - alert: ScanfleetWorkerShortOfMemory
        expr: rate(scanfleet_evictions_total{fleet!=""}[10m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping output and computing it again."
