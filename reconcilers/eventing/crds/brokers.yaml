apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: brokers.eventing.knative.dev
  labels: {duck.knative.dev/addressable: "true"}
spec:
  group: eventing.knative.dev
  scope: Namespaced
  names: {kind: Broker, plural: brokers, singular: broker, categories: [all, knative, eventing]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: URL, type: string, jsonPath: .status.address.url}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
      schema:
        openAPIV3Schema:
          type: object
          description: Takes CloudEvents at its address and hands them to its Triggers.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                config:
                  type: object
                  description: For other Broker classes. It cannot be changed.
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    namespace: {type: string}
                delivery:
                  type: object
                  description: For the Triggers that have no delivery spec of their own.
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    retry: {type: integer, format: int32, description: "Attempts after the first. If unset, for 7 days."}
                    backoffPolicy: {type: string, description: linear or exponential (the default).}
                    backoffDelay: {type: string, description: "An ISO 8601 duration. Default: PT1S."}
                    timeout: {type: string, description: "An ISO 8601 duration, for each attempt."}
                    retryAfterMax: {type: string, description: "The longest Retry-After to honour. PT0S ignores the header."}
                    format: {type: string, description: binary (the default) or json.}
                    deadLetterSink:
                      type: object
                      description: Where an event goes when its retries run out. The uri may be pubsub://TOPIC.
                      properties:
                        ref:
                          type: object
                          description: An object that has an address, such as a Service.
                          properties:
                            apiVersion: {type: string}
                            group: {type: string, description: In place of apiVersion.}
                            kind: {type: string}
                            name: {type: string}
                            namespace: {type: string, description: "Default: this object's own."}
                        uri: {type: string, description: "Absolute, or relative to the address of `ref`."}
                        CACerts: {type: string, description: PEM certificates to trust for this destination.}
                        audience: {type: string, description: Each request carries a token with this audience.}
            status:
              type: object
              # Controllers of other Broker classes write fields of their own.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                address:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    url: {type: string}
                    audience: {type: string, description: What a sender's token must be for.}
                addresses:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                policies:
                  type: array
                  description: The EventPolicies that apply.
                  items: {type: object, properties: {apiVersion: {type: string}, name: {type: string}}}
                observedGeneration: {type: integer, format: int64}
                deadLetterSinkUri: {type: string}
                annotations: {type: object, additionalProperties: {type: string}}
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
