# For each alert: series that make it fire at the minute `at`, what it then says, and series that must not.
# Values are in promtool's notation, with one sample a minute. Every series also gets an `instance`, unless it has one.
PilothouseNoLeader:
  at: 6
  fires: {'leader_election_master_status{name="pilothouse-controller-manager"}': "0x60", 'leader_election_master_status{name="theirs"}': 1x60}
  says: No manager leads, or none is scraped, so changes are not acted on.
  quiet: {'leader_election_master_status{name="pilothouse-controller-manager"}': 1 0 0 1x60}
PilothouseControllerCrashing:
  at: 11
  fires: {'pilothouse_controller_state{controller="c",state="Failed"}': 1 0 0 1 0 0 1 0 0 1 0 0 1}
  labels: {controller: c}
  says: c keeps crashing.
  quiet: {'pilothouse_controller_state{controller="c",state="Failed"}': 1 0x60}
PilothouseControllerWaiting:
  at: 31
  fires: {'pilothouse_controller_state{controller="c",state="Waiting"}': 1x60}
  labels: {controller: c}
  says: c is enabled, but does not run.
  quiet: {'pilothouse_controller_state{controller="c",state="Waiting"}': 1x20 0x40}
PilothouseDegraded:
  at: 6
  fires: {'pilothouse_condition{type="Available",status="False"}': 1x60}
  labels: {type: Available}
  says: The ControlPlane is Degraded or not Available.
  quiet: {'pilothouse_condition{type="Available",status="True"}': 1x60, 'pilothouse_condition{type="Degraded",status="False"}': 1x60}
PilothouseObjectsFailing:
  at: 31
  fires: {'pilothouse_failing_objects{controller="c"}': 3x60}
  labels: {controller: c}
  says: c fails on 3 objects.
  quiet: {'pilothouse_failing_objects{controller="c"}': 3x20 0x40}
PilothouseQueueBacklog:
  at: 31
  fires: {'workqueue_depth{controller="c"}': 101x60, 'pilothouse_controller_state{controller="c",state="Running"}': 1x60}
  labels: {controller: c}
  says: 101 objects wait for c.
  quiet:
    'workqueue_depth{controller="c"}': 100x60
    'workqueue_depth{controller="theirs",instance="theirs"}': 500x60
    'pilothouse_controller_state{controller="c",state="Running"}': 1x60
PilothouseApiServerErrors:
  at: 21
  fires: {'rest_client_requests_total{code="403"}': 0+20x60, 'pilothouse_controller_state{controller="c",state="Running"}': 1x60}
  says: The API server refuses the manager's requests, or does not answer them.
  quiet:
    'rest_client_requests_total{code="409"}': 0+600x60
    'rest_client_requests_total{code="500",instance="theirs"}': 0+600x60
    'pilothouse_controller_state{controller="c",state="Running"}': 1x60
PilothouseWebhookDown:
  at: 6
  fires: {pilothouse_webhook_certificate_expiry_timestamp_seconds: "0x60"}
  says: No webhook replica serves, or none is scraped, so creates and edits of our kinds are refused.
  quiet: {pilothouse_webhook_certificate_expiry_timestamp_seconds: 900000x60}
PilothouseWebhookCertificateExpiring:
  at: 16
  fires: {pilothouse_webhook_certificate_expiry_timestamp_seconds: 200000x60}
  says: The webhook's certificate was not renewed, and expires within three days.
  quiet:
    pilothouse_webhook_certificate_expiry_timestamp_seconds: 900000x60
    'pilothouse_webhook_certificate_expiry_timestamp_seconds{instance="starting"}': "0x60"
PilothouseDataPlaneDown:
  at: 8
  fires: {pilothouse_broker_buffered_bytes: 0 0 stale}
  says: No data-plane replica runs, or none is scraped, so Brokers take no events.
  quiet: {pilothouse_broker_buffered_bytes: "0x60"}
PilothouseBrokerRefusingEvents:
  at: 12
  fires:
    'pilothouse_broker_requests_total{namespace="shop",broker="b",code="202"}': 0+90x60
    'pilothouse_broker_requests_total{namespace="shop",broker="b",code="503"}': 0+10x60
  labels: {namespace: shop, broker: b}
  says: Broker shop/b refuses over 5% of its events.
  quiet:
    'pilothouse_broker_requests_total{namespace="shop",broker="b",code="400"}': 0+99x60
    'pilothouse_broker_requests_total{namespace="shop",broker="b",code="429"}': 0+1x60
PilothouseSubscriberFailing:
  at: 17
  fires:
    'pilothouse_trigger_events_total{namespace="ours",exported_namespace="shop",trigger="t",outcome="failed"}': 0+6x60
    'pilothouse_trigger_events_total{namespace="ours",exported_namespace="shop",trigger="t",outcome="retried"}': 0+6x60
    'pilothouse_trigger_events_total{namespace="ours",exported_namespace="shop",trigger="t",outcome="delivered"}': 0+4x60
  labels: {namespace: ours, exported_namespace: shop, trigger: t}
  says: Most deliveries of Trigger shop/t fail.
  quiet:
    'pilothouse_trigger_events_total{namespace="shop",trigger="t",outcome="failed"}': 0+4x60
    'pilothouse_trigger_events_total{namespace="shop",trigger="t",outcome="delivered"}': 0+6x60
PilothouseEventsDropped:
  at: 22
  # The series appears with the drop.
  fires: {'pilothouse_trigger_events_total{namespace="shop",trigger="t",outcome="dropped"}': _x20 1x40}
  labels: {namespace: shop, trigger: t}
  says: Trigger shop/t gave up on events.
  quiet: {'pilothouse_trigger_events_total{namespace="shop",trigger="t",outcome="dropped"}': 0 7x60}
PilothouseSourceFailing:
  at: 17
  fires: {'pilothouse_source_events_total{namespace="shop",kind="PingSource",name="p",outcome="failed"}': 0+2x60}
  labels: {namespace: shop, kind: PingSource, name: p}
  says: Most events of PingSource shop/p do not reach its sink.
  quiet:
    'pilothouse_source_events_total{namespace="shop",kind="PingSource",name="p",outcome="failed"}': 0+1x60
    'pilothouse_source_events_total{namespace="shop",kind="PingSource",name="p",outcome="delivered"}': 0+2x60
PilothouseEventsWaiting:
  at: 8
  fires: {'pilothouse_queue_oldest_event_age_seconds{namespace="shop",name="t",queue="retry"}': 1750+60x60}
  labels: {namespace: shop, name: t, queue: retry}
  says: An event has waited over 30 minutes in the retry queue of shop/t.
  quiet:
    'pilothouse_queue_oldest_event_age_seconds{namespace="shop",name="t",queue="retry"}': 0+60x60
    'pilothouse_queue_oldest_event_age_seconds{namespace="shop",name="b",queue="dead_letters"}': 9000+60x60
PilothouseDeadLettersWaiting:
  at: 31
  fires: {'pilothouse_queue_events{namespace="shop",name="b",queue="dead_letters"}': 1x60}
  labels: {namespace: shop, name: b}
  says: shop/b holds dead letters.
  quiet:
    'pilothouse_queue_events{namespace="shop",name="b",queue="dead_letters"}': "0x60"
    'pilothouse_queue_events{namespace="shop",name="b",queue="broker"}': 5x60
PilothouseBacklogUnknown:
  at: 31
  fires: {pilothouse_queue_backlog_unknown: 1x60}
  says: The manager cannot read Cloud Monitoring, so no alert on waiting events can fire.
  quiet: {pilothouse_queue_backlog_unknown: 1x10 0x50}
PilothouseDataPlaneConfigStale:
  at: 11
  fires: {pilothouse_broker_config_check_failures: 1+5x60}
  says: The data plane cannot confirm its routes with the API server.
  quiet: {pilothouse_broker_config_check_failures: 0 1 2 0x60}
PilothouseDatabaseNotBackedUp:
  at: 31
  fires: {'pilothouse_alloydb_restorable{namespace="shop",name="db",status="False",reason="BackupFailed"}': 1x60}
  labels: {namespace: shop, name: db, reason: BackupFailed}
  says: "AlloyDBCluster shop/db has no recent backup that we know of: BackupFailed."
  quiet: {'pilothouse_alloydb_restorable{namespace="shop",name="db",status="Unknown",reason="NoBackupYet"}': 1x60}
