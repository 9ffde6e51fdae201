# For `promtool test rules`. Each alert fires on its trouble, and none on a healthy fleet.
rule_files: [../../charts/scanfleet/files/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'scanfleet_workers{fleet="f"}', values: 2x30}
      - {series: 'scanfleet_etcd_connected{fleet="f"}', values: 1x27 0x2}
      - {series: 'scanfleet_scans_total{fleet="f", outcome="ok"}', values: 0+50x30}
      - {series: 'scanfleet_scans_total{fleet="f", outcome="cancelled"}', values: 0+45x30}
      - {series: 'scanfleet_scans_total{fleet="f", outcome="error"}', values: 0+5x30}
      - {series: 'scanfleet_backlog_tasks{fleet="f"}', values: 500x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="1.024"}', values: 0+95x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="4.096"}', values: 0+100x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="+Inf"}', values: 0+100x30}
      - {series: 'scanfleet_evictions_total{fleet="f"}', values: 0+30x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: no metrics
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="ScanfleetNoCoordinator"}', value: 1}]

  - name: everything else at once
    interval: 1m
    input_series:
      - {series: 'scanfleet_workers{fleet="empty"}', values: 0x30}
      - {series: 'scanfleet_workers{fleet="f"}', values: 2x30}
      - {series: 'scanfleet_etcd_connected{fleet="f"}', values: 0x30}
      - {series: 'scanfleet_scans_total{fleet="f", outcome="ok"}', values: 0+80x30}
      - {series: 'scanfleet_scans_total{fleet="f", outcome="error"}', values: 0+20x30}
      - {series: 'scanfleet_backlog_tasks{fleet="f"}', values: 520x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="1.024"}', values: 0+50x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="4.096"}', values: 0+100x30}
      - {series: 'scanfleet_store_request_seconds_bucket{fleet="f", le="+Inf"}', values: 0+100x30}
      - {series: 'scanfleet_evictions_total{fleet="f"}', values: 0+90x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ScanfleetNoWorkers"}', value: 1}
          - {labels: '{alertname="ScanfleetEtcdUnreachable"}', value: 1}
          - {labels: '{alertname="ScanfleetScansFailing"}', value: 1}
          - {labels: '{alertname="ScanfleetBacklog"}', value: 1}
          - {labels: '{alertname="ScanfleetStoreSlow"}', value: 1}
          - {labels: '{alertname="ScanfleetWorkerShortOfMemory"}', value: 1}
