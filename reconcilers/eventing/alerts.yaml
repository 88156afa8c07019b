groups:
  - name: pilothouse-broker
    rules:
      - alert: PilothouseDataPlaneDown
        expr: absent(pilothouse_broker_buffered_bytes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No data-plane replica runs, or none is scraped, so Brokers take no events.
          action: Run `pilothouse doctor`, then read the log of the Deployment pilothouse-broker. Queued events are safe.
      - alert: PilothouseBrokerRefusingEvents
        expr: >-
          sum by (namespace, exported_namespace, broker) (rate(pilothouse_broker_requests_total{code=~"429|5.."}[5m]))
          / sum by (namespace, exported_namespace, broker) (rate(pilothouse_broker_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ if match ":" $labels.broker }}Channel{{ else }}Broker{{ end }} {{ or $labels.exported_namespace $labels.namespace }}/{{ reReplaceAll ".*:" "" $labels.broker }} refuses over 5% of its events.'
          action: For 429, add data-plane replicas. For 503, run `pilothouse why` on it and check Pub/Sub's status.
      - alert: PilothouseSubscriberFailing
        expr: >-
          sum by (namespace, exported_namespace, trigger) (rate(pilothouse_trigger_events_total{outcome="failed"}[5m]))
          / sum by (namespace, exported_namespace, trigger)
          (rate(pilothouse_trigger_events_total{outcome=~"delivered|failed"}[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Most deliveries of {{ if match ":" $labels.trigger }}subscriber{{ else }}Trigger{{ end }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.trigger }} fail.'
          action: Tell the subscriber's owner. Events are retried as its delivery spec says.
      # A Trigger's series appear with its first event, and `increase` does not count a series' first value.
      - alert: PilothouseEventsDropped
        expr: >-
          sum by (namespace, exported_namespace, trigger)
          (pilothouse_trigger_events_total{outcome="dropped"}
          unless pilothouse_trigger_events_total{outcome="dropped"} offset 10m
          or increase(pilothouse_trigger_events_total{outcome="dropped"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ if match ":" $labels.trigger }}Subscriber{{ else }}Trigger{{ end }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.trigger }} gave up on events.'
          action: Mend the subscriber, and give it a delivery.deadLetterSink so that such events are kept.
      - alert: PilothouseSourceFailing
        expr: >-
          sum by (namespace, exported_namespace, kind, name)
          (rate(pilothouse_source_events_total{outcome=~"failed|dropped"}[5m]))
          / sum by (namespace, exported_namespace, kind, name) (rate(pilothouse_source_events_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most events of {{ $labels.kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} do not reach its sink."
          action: Run `pilothouse why` on the source. Its events are retried, and then kept as dead letters.
      - alert: PilothouseEventsWaiting
        expr: >-
          max by (namespace, exported_namespace, name, queue)
          (pilothouse_queue_oldest_event_age_seconds{queue!~"dead_letters|kept"}) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has waited over 30 minutes in the {{ $labels.queue }} queue of {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }}."
          action: Run `pilothouse why` on the object that it names. Its events are kept meanwhile.
      - alert: PilothouseDeadLettersWaiting
        expr: max by (namespace, exported_namespace, name) (pilothouse_queue_events{queue="dead_letters"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.name }} holds dead letters."
          action: Mend the subscriber, then replay or purge them with `pilothouse events`. They expire within a week.
      - alert: PilothouseBacklogUnknown
        expr: max(pilothouse_queue_backlog_unknown) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The manager cannot read Cloud Monitoring, so no alert on waiting events can fire.
          action: Give the manager's Google account roles/monitoring.viewer, or set PILOTHOUSE_BACKLOG_SECONDS to 0.
      - alert: PilothouseDataPlaneConfigStale
        expr: max(pilothouse_broker_config_check_failures) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The data plane cannot confirm its routes with the API server.
          action: Run `pilothouse doctor` for missing permissions, then look at the API server's own health.
