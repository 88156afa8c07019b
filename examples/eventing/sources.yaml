# An event for the Broker orders, every five seconds.
apiVersion: sources.knative.dev/v1
kind: PingSource
metadata:
  name: heartbeat
spec:
  schedule: "*/5 * * * * *"
  contentType: application/json
  data: '{"check": "stock"}'
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
---
# Each new file in the bucket shop-invoices. The namespace must have been given the bucket.
apiVersion: events.cloud.google.com/v1
kind: CloudStorageSource
metadata:
  name: invoices
spec:
  bucket: shop-invoices
  eventTypes: [google.cloud.storage.object.v1.finalized]
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: new-invoices
spec:
  broker: orders
  filter:
    attributes: {source: //storage.googleapis.com/projects/_/buckets/shop-invoices}
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: audit}
    uri: /invoices
---
# Each message of the topic payments, which must exist and have been given to the namespace.
apiVersion: events.cloud.google.com/v1
kind: CloudPubSubSource
metadata:
  name: payments
spec:
  topic: payments
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
---
# Each change of a build's status. The same holds for the topic cloud-builds.
apiVersion: events.cloud.google.com/v1
kind: CloudBuildSource
metadata:
  name: builds
spec:
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
---
# Each deleted bucket. This takes a rule in spec.sources.allowedAuditLogs on the ControlPlane.
apiVersion: events.cloud.google.com/v1
kind: CloudAuditLogsSource
metadata:
  name: deleted-buckets
spec:
  serviceName: storage.googleapis.com
  methodName: storage.buckets.delete
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
---
# Cloud Scheduler's event, every night.
apiVersion: events.cloud.google.com/v1
kind: CloudSchedulerSource
metadata:
  name: stocktaking
spec:
  location: europe-west1
  schedule: "0 2 * * *"
  data: count
  sink:
    ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: orders}
