# The shop feeds its paid orders to another team's Broker.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: to-warehouse}
spec:
  broker: orders
  filter:
    attributes: {type: com.example.order.paid}
  subscriber:
    uri: http://pilothouse-broker.pilothouse-system.svc.cluster.local/warehouse/work
---
apiVersion: v1
kind: Namespace
metadata: {name: warehouse}
---
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: work
  namespace: warehouse
  annotations: {eventing.knative.dev/broker.class: googlecloud}
---
# Delete this, and the shop's events wait until it is back.
apiVersion: eventing.knative.dev/v1alpha1
kind: EventPolicy
metadata: {name: paid-orders, namespace: warehouse}
spec:
  to:
    - ref: {apiVersion: eventing.knative.dev/v1, kind: Broker, name: work}
  from:
    - ref: {apiVersion: eventing.knative.dev/v1, kind: Trigger, name: to-warehouse, namespace: shop}
  filters:
    - exact: {type: com.example.order.paid}
---
# Each delivery carries a token for this audience.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: picking, namespace: warehouse}
spec:
  broker: work
  subscriber:
    uri: http://picking.warehouse.svc.cluster.local/
    audience: picking.warehouse
