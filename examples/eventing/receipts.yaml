# A Channel hands each event to all its subscribers. Beside Knative, Subscriptions and Sequences write this list.
apiVersion: messaging.cloud.google.com/v1beta1
kind: Channel
metadata:
  name: receipts
spec:
  delivery: {retry: 5}
  subscribers:
    - uid: mail
      subscriberUri: http://audit.shop.svc.cluster.local/mail
    - uid: archive
      subscriberUri: http://audit.shop.svc.cluster.local/archive
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata:
  name: receipts
spec:
  broker: orders
  filter:
    attributes:
      type: com.example.order.paid
  subscriber:
    ref: {apiVersion: messaging.cloud.google.com/v1beta1, kind: Channel, name: receipts}
