apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: triggers.eventing.knative.dev
spec:
  group: eventing.knative.dev
  scope: Namespaced
  names: {kind: Trigger, plural: triggers, singular: trigger, categories: [all, knative, eventing]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Broker, type: string, jsonPath: .spec.broker}
        - {name: Subscriber_URI, type: string, jsonPath: .status.subscriberUri}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivering, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: Sends those of a Broker's events that pass its filter to a subscriber.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                broker: {type: string, description: A Broker in this namespace. It cannot be changed.}
                filter:
                  type: object
                  properties:
                    attributes:
                      type: object
                      description: Each attribute must have this value. An empty value asks only that it is present.
                      x-kubernetes-preserve-unknown-fields: true
                filters:
                  type: array
                  description: >-
                    All entries must match, and `filter` is then not used. Each has at most one of
                    exact, prefix, suffix, all, any, not and cesql.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                subscriber:
                  type: object
                  description: Where the events go.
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
                delivery:
                  type: object
                  description: Replaces the Broker's delivery spec whole.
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
                subscriberUri: {type: string}
                observedGeneration: {type: integer, format: int64}
                auth: {type: object, properties: {serviceAccountName: {type: string}}}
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
