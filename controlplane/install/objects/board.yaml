# controller-runtime's metric names are shared with other controllers, so those series are joined to one of our own.
rows:
  - title: Manager
    panels:
      - title: Leaders
        query: sum(leader_election_master_status{name="pilothouse-controller-manager"})
        legend: leaders
      - title: Controllers by state
        query: sum by (state) (max by (controller, state) (pilothouse_controller_state))
        legend: "{{state}}"
      - title: Failing objects
        query: max by (controller) (pilothouse_failing_objects)
        legend: "{{controller}}"
      - title: Passes
        query: >-
          sum by (result) (rate(controller_runtime_reconcile_total[$__rate_interval])
          and on (instance) pilothouse_controller_state)
        legend: "{{result}}"
        unit: ops
      - title: Time of a pass, 99th percentile
        query: >-
          histogram_quantile(0.99, sum by (controller, le)
          (rate(controller_runtime_reconcile_time_seconds_bucket[$__rate_interval])
          and on (instance) pilothouse_controller_state))
        legend: "{{controller}}"
        unit: s
      - title: Objects that wait for a pass
        query: max by (controller) (workqueue_depth and on (instance) pilothouse_controller_state)
        legend: "{{controller}}"
      - title: Requests to the API server
        query: >-
          sum by (code) (rate(rest_client_requests_total[$__rate_interval])
          and on (instance) pilothouse_controller_state)
        legend: "{{code}}"
        unit: reqps
      - title: The ControlPlane's conditions that are True
        query: max by (type) (pilothouse_condition{type=~"Available|Degraded|Progressing",status="True"})
        legend: "{{type}}"
  - title: Webhook
    panels:
      - title: Reviews
        query: sum by (allowed) (rate(pilothouse_webhook_review_seconds_count[$__rate_interval]))
        legend: "allowed: {{allowed}}"
        unit: reqps
      - title: Time of a review, 99th percentile
        query: histogram_quantile(0.99, sum by (kind, le) (rate(pilothouse_webhook_review_seconds_bucket[$__rate_interval])))
        legend: "{{kind}}"
        unit: s
      - title: Time until the certificate expires
        query: min(pilothouse_webhook_certificate_expiry_timestamp_seconds > 0) - time()
        legend: left
        unit: s
