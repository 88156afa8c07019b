apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pingsources.sources.knative.dev
  labels: {duck.knative.dev/source: "true"}
spec:
  group: sources.knative.dev
  scope: Namespaced
  names: {kind: PingSource, plural: pingsources, singular: pingsource, categories: [all, knative, sources]}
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
          description: Sends an event to its sink on a schedule.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                schedule: {type: string, description: "Five cron fields, six with the seconds first, or a descriptor such as @hourly."}
                timezone: {type: string, description: "A name from the tz database. Default: UTC."}
                contentType: {type: string, description: The media type of the data.}
                data: {type: string, description: The data of each event.}
                dataBase64: {type: string, description: The same in base64. Set at most one of the two.}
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
                auth: {type: object, properties: {serviceAccountName: {type: string}}}
                sinkUri: {type: string}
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
