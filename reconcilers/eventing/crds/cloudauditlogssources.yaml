apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudauditlogssources.events.cloud.google.com
  labels: {duck.knative.dev/source: "true"}
spec:
  group: events.cloud.google.com
  scope: Namespaced
  names: {kind: CloudAuditLogsSource, plural: cloudauditlogssources, singular: cloudauditlogssource, categories: [all, knative, sources]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Method, type: string, jsonPath: .spec.methodName}
        - {name: Sink, type: string, jsonPath: .status.sinkUri}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivering, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: Sends an event for each matching entry of a project's audit logs. Only sink and ceOverrides can be changed.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                serviceName: {type: string, description: Such as pubsub.googleapis.com.}
                methodName: {type: string, description: Such as google.pubsub.v1.Publisher.CreateTopic.}
                resourceName: {type: string, description: "Only the entries about this resource. Default: all."}
                project: {type: string, description: "Whose logs. Default: Pilothouse's own."}
                serviceAccountName: {type: string, description: Has no effect. Pilothouse uses its own identity.}
                secret:
                  type: object
                  description: Has no effect. Pilothouse uses its own identity.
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
                stackdriverSink: {type: string}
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
