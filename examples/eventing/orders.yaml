# A Broker with four Triggers. The Services select no pods here: point them at your own.
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: orders
  annotations:
    eventing.knative.dev/broker.class: googlecloud
    # Keeps all events for an hour, so that they can be replayed. Google charges for the storage.
    pilothouse.dev/history: 1h
spec:
  delivery:
    retry: 5
    backoffPolicy: exponential
    backoffDelay: PT0.5S
---
# No filter: it gets every event.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: audit
spec:
  broker: orders
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: audit}
---
# Its subscriber replies with com.example.order.paid, which returns to the Broker.
# Its own delivery replaces the Broker's.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: billing
  annotations:
    pilothouse.dev/max-in-flight: "20"
spec:
  broker: orders
  filter:
    attributes:
      type: com.example.order.placed
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: billing}
  delivery:
    retry: 2
    backoffPolicy: linear
    backoffDelay: PT1S
    timeout: PT10S
    deadLetterSink:
      ref: {apiVersion: v1, kind: Service, name: audit}
      uri: /dead-letters
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: shipping
spec:
  broker: orders
  filters:
    - suffix: {type: .paid}
    - not:
        exact: {region: online}
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: shipping}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: large-orders
spec:
  broker: orders
  filters:
    - cesql: type LIKE '%.placed' AND amount >= 400
  subscriber:
    ref: {apiVersion: v1, kind: Service, name: audit}
    uri: /review
---
apiVersion: v1
kind: Service
metadata:
  name: audit
spec:
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: shipping
spec:
  ports: [{port: 80}]
