apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudpubsubsources.events.cloud.google.com
  labels: {duck.knative.dev/source: "true"}
spec:
  group: events.cloud.google.com
  scope: Namespaced
  names: {kind: CloudPubSubSource, plural: cloudpubsubsources, singular: cloudpubsubsource, categories: [all, knative, sources]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Topic, type: string, jsonPath: .spec.topic}
        - {name: Sink, type: string, jsonPath: .status.sinkUri}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivering, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: Sends each message of a Pub/Sub topic to its sink. Only sink and ceOverrides can be changed.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                topic: {type: string, description: The bare ID of a topic that exists.}
                project: {type: string, description: "The topic's project. Default: Pilothouse's own."}
                ackDeadline: {type: string, description: "A Go duration, up to 10m. Default: 30s."}
                retentionDuration: {type: string, description: "How long a message may wait, from 10m to 168h. Default: 168h."}
                retainAckedMessages: {type: boolean, description: Passed to the subscription.}
                serviceAccountName: {type: string, description: Has no effect. Pilothouse reads with its own identity.}
                secret:
                  type: object
                  description: Has no effect. Pilothouse reads with its own identity.
                  properties: {name: {type: string}, key: {type: string}, optional: {type: boolean}}
                sink:
                  type: object
                  description: Where the events go.
                  properties:
                    ref:
                      type: object
                      description: An object that has an address, such as a Broker or a Service.
                      properties:
                        apiVersion: {type: string}
                        group: {type: string, description: In place of apiVersion.}
                        kind: {type: string}
                        name: {type: string}
                        namespace: {type: string, description: "Default: this object's own."}
                    uri: {type: string, description: "Absolute, or relative to the address of `ref`."}
                    CACerts: {type: string, description: PEM certificates to trust for the sink.}
                    audience: {type: string, description: Each request carries a token with this audience.}
                ceOverrides:
                  type: object
                  properties:
                    extensions:
                      type: object
                      description: Extension attributes to set on each event.
                      additionalProperties: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration: {type: integer, format: int64}
                sinkUri: {type: string}
                projectId: {type: string}
                topicId: {type: string}
                subscriptionId: {type: string}
                ceAttributes:
                  type: array
                  items: {type: object, properties: {type: {type: string}, source: {type: string}}}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      severity: {type: string}
                      lastTransitionTime: {type: string}
