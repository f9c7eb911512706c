# For `promtool test rules`. Everything is well for 20 minutes, on a full box with the odd refusal
# and eviction. Then everything goes wrong.
rule_files: [../../config/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="roomd"}', values: 1x9 0 1x9 0x20}
      - {series: 'roomd_health{status="degraded"}', values: 0x20 1x20}
      - {series: 'roomd_term_headroom_bytes{term="host"}', values: 0x20 -1x20}
      - {series: 'roomd_term_headroom_bytes{term="limit"}', values: -1x40}
      - {series: 'roomd_refusals_total{term="gtt"}', values: 0x10 2x9 2+1x20}
      - {series: 'roomd_refusals_total{term="allocator"}', values: 0x25 1x15}
      - {series: 'roomd_events_total{kind="plan_raised"}', values: 0x25 1x15}
      - {series: 'roomd_events_total{kind="failed"}', values: 0x10 1x9 1+1x20}
      - {series: 'roomd_events_total{kind="evicting"}', values: 0x10 3x9 3+2x20}
      - {series: roomd_queue_oldest_seconds, values: 30x20 60+60x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 11m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname, term) (ALERTS{alertstate="firing"})
        eval_time: 36m
        exp_samples:
          - {labels: '{alertname="RoomdDown"}', value: 1}
          - {labels: '{alertname="RoomdDegraded"}', value: 1}
          - {labels: '{alertname="RoomdReserveEaten", term="host"}', value: 1}
          - {labels: '{alertname="RoomdRefusing", term="gtt"}', value: 1}
          - {labels: '{alertname="RoomdAllocationRefused", term="allocator"}', value: 1}
          - {labels: '{alertname="RoomdPlanTooLow"}', value: 1}
          - {labels: '{alertname="RoomdEnginesFailing"}', value: 1}
          - {labels: '{alertname="RoomdThrashing"}', value: 1}
          - {labels: '{alertname="RoomdQueueStalled"}', value: 1}
    alert_rule_test:
      - alertname: RoomdRefusing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, term: gtt}
            exp_annotations: {summary: "Requests keep being refused, bound by gtt."}
