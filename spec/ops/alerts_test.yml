# For `promtool test rules`.
rule_files: [../../examples/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'outbox_subscription_served{subscription="gone"}', values: 0x20 }
      - { series: 'outbox_subscription_served{subscription="paused"}', values: 0x20 }
      - { series: 'outbox_subscription_served{subscription="fine"}', values: 1x20 }
      - { series: 'outbox_subscription_paused{subscription="paused"}', values: 1x20 }
      - { series: 'outbox_subscription_oldest_pending_age_seconds{subscription="gone"}', values: 999x20 }
      - { series: 'outbox_subscription_oldest_pending_age_seconds{subscription="paused"}', values: 999x20 }
      - { series: 'outbox_subscription_dead_letters{subscription="gone"}', values: 2x20 }
      - { series: 'outbox_subscription_dead_letters{subscription="fine"}', values: 0x20 }
      - { series: outbox_pending_events, values: 5x20 }
      - { series: outbox_buffered_events, values: 5x20 }
      - { series: outbox_emitted_events_total, values: 9x20 }
    promql_expr_test:
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="OutboxUnserved", subscription="gone"}', value: 1 }
          - { labels: '{alertname="OutboxFallingBehind", subscription="gone"}', value: 1 }
          - { labels: '{alertname="OutboxDeadLetters", subscription="gone"}', value: 1 }
          - { labels: '{alertname="OutboxNotStoring"}', value: 1 }
