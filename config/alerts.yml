# Example Prometheus alert rules. They expect a scrape job named "roomd"; see docs/operating.md.
# A full box is normal, so little headroom alone raises nothing.
groups:
  - name: roomd
    rules:
      - alert: RoomdDown
        expr: up{job="roomd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: roomd does not answer its scrapes.

      - alert: RoomdDegraded
        expr: roomd_health{status="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A counter is unreadable or an engine is stuck. /health says which.

      - alert: RoomdReserveEaten
        expr: roomd_term_headroom_bytes{term=~"host|gtt|vram"} < 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.term }} reserve is being used. Look for a job without a lease."

      - alert: RoomdRefusing
        expr: increase(roomd_refusals_total{term!="allocator"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Requests keep being refused, bound by {{ $labels.term }}."

      - alert: RoomdAllocationRefused
        expr: increase(roomd_refusals_total{term="allocator"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An admitted model ran out of memory. Consider a larger reserve.

      - alert: RoomdPlanTooLow
        expr: increase(roomd_events_total{kind="plan_raised"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: A model's peak passed its plan, which has been raised. /events names it.

      - alert: RoomdEnginesFailing
        expr: increase(roomd_events_total{kind="failed"}[15m]) > 2
        labels: {severity: critical}
        annotations:
          summary: Engines keep failing. /events has the causes.

      - alert: RoomdThrashing
        expr: increase(roomd_events_total{kind="evicting"}[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Models keep evicting each other. Pin one, or lower a context.

      - alert: RoomdQueueStalled
        expr: min_over_time(roomd_queue_oldest_seconds[2m]) > 600
        labels: {severity: warning}
        annotations:
          summary: A request has waited for more than 10 minutes.
