# Every process reports the whole store, so scrape one, or several and keep the `max by`.
groups:
  - name: outbox
    rules:
      - alert: OutboxUnserved
        expr: >
          max by (job, subscription) (outbox_subscription_served) == 0
          unless max by (job, subscription) (outbox_subscription_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No worker serves {{ $labels.subscription }}. Run `outbox doctor`.

      - alert: OutboxFallingBehind
        # Events that are delayed on purpose age too: leave their subscriptions out.
        expr: >
          max by (job, subscription) (outbox_subscription_oldest_pending_age_seconds) > 900
          unless max by (job, subscription) (outbox_subscription_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.subscription }} is {{ $value | humanizeDuration }} behind."

      - alert: OutboxReceiverStalled
        expr: max by (job, subscription) (outbox_subscription_stalled) == 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: The receiver of {{ $labels.subscription }} is down, gone or blocked.

      - alert: OutboxDeadLetters
        expr: max by (job, subscription) (outbox_subscription_dead_letters) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.subscription }} has {{ $value }} dead letters."

      - alert: OutboxLeftPaused
        expr: max by (job, subscription) (outbox_subscription_paused) == 1
        for: 12h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.subscription }} has been paused for half a day."

      - alert: OutboxNotStoring
        expr: >
          min_over_time(outbox_buffered_events[10m]) > 0
          and increase(outbox_emitted_events_total[10m]) == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Events wait in spools, and none reaches the store.

      - alert: OutboxMetricsMissing
        # The metrics come from the store, so they are missing when it is down.
        expr: absent(outbox_pending_events)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The outbox's metrics are missing.
