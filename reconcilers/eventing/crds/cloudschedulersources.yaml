apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudschedulersources.events.cloud.google.com
  labels: {duck.knative.dev/source: "true"}
spec:
  group: events.cloud.google.com
  scope: Namespaced
  names: {kind: CloudSchedulerSource, plural: cloudschedulersources, singular: cloudschedulersource, categories: [all, knative, sources]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Schedule, type: string, jsonPath: .spec.schedule}
        - {name: Sink, type: string, jsonPath: .status.sinkUri}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivering, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: Sends Cloud Scheduler's event on a schedule. Only sink and ceOverrides can be changed.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                schedule: {type: string, description: "Five cron fields, in UTC."}
                data: {type: string, description: "Each event has it as custom_data, in base64."}
                location: {type: string, description: "A region, for the event's source. No job is made there."}
                project: {type: string, description: "For the event's source. Default: Pilothouse's own."}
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
                jobName: {type: string}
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
