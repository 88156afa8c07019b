# No rule needs a scrape label but `instance`. controller-runtime's metric names are shared with other
# controllers, so those series are joined to one of our own.
groups:
  - name: pilothouse-manager
    rules:
      - alert: PilothouseNoLeader
        expr: absent(leader_election_master_status{name="pilothouse-controller-manager"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No manager leads, or none is scraped, so changes are not acted on.
          action: Run `pilothouse doctor`, then read the log of the Deployment pilothouse-manager.
      - alert: PilothouseControllerCrashing
        expr: max by (controller) (max_over_time(pilothouse_controller_state{state="Failed"}[5m])) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.controller }} keeps crashing."
          action: Read the cause in `kubectl get controlplane cluster -o wide`, and the traceback in the leader's log.
      - alert: PilothouseControllerWaiting
        expr: max by (controller) (pilothouse_controller_state{state="Waiting"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} is enabled, but does not run."
          action: Run `pilothouse doctor` to see what it waits for. If another controller does its job, turn ours off.
      - alert: PilothouseDegraded
        expr: max by (type) (pilothouse_condition{type="Degraded",status="True"} or pilothouse_condition{type="Available",status="False"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ControlPlane is Degraded or not Available.
          action: Read the reason in `kubectl get controlplane cluster -o wide`, which names the conditions at fault.
      - alert: PilothouseObjectsFailing
        expr: max by (controller) (pilothouse_failing_objects) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} fails on {{ $value }} objects."
          action: Open the dashboard's overview, which groups them by root cause, or run `pilothouse why` on one.
      - alert: PilothouseQueueBacklog
        expr: max by (controller) (workqueue_depth and on (instance) pilothouse_controller_state) > 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects wait for {{ $labels.controller }}."
          action: If the leader uses a whole core, give it a faster node. If not, check the rate limits and quotas of the service that the controller calls.
      - alert: PilothouseApiServerErrors
        expr: >-
          sum(rate(rest_client_requests_total{code=~"401|403|429|5..|<error>"}[5m])
          and on (instance) pilothouse_controller_state) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses the manager's requests, or does not answer them.
          action: Run `pilothouse doctor` for missing permissions, then look at the API server's own health.
  - name: pilothouse-webhook
    rules:
      - alert: PilothouseWebhookDown
        expr: absent(pilothouse_webhook_certificate_expiry_timestamp_seconds > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica serves, or none is scraped, so creates and edits of our kinds are refused.
          action: Run `pilothouse doctor`, then read the log of the Deployment pilothouse-webhook.
      - alert: PilothouseWebhookCertificateExpiring
        expr: min(pilothouse_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 3 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate was not renewed, and expires within three days.
          action: Read the webhook's log for why it cannot write the Secret pilothouse-webhook-certs.
