apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: channels.messaging.cloud.google.com
  labels: {messaging.knative.dev/subscribable: "true", duck.knative.dev/addressable: "true"}
spec:
  group: messaging.cloud.google.com
  scope: Namespaced
  names:
    kind: Channel
    plural: channels
    singular: channel
    shortNames: [pschan]
    categories: [all, knative, messaging, channel]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: URL, type: string, jsonPath: .status.address.url}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Delivering, type: string, jsonPath: '.status.conditions[?(@.type=="Delivering")].status'}
      schema:
        openAPIV3Schema:
          type: object
          description: Takes CloudEvents at its address and hands each of them to all its subscribers.
          properties:
            spec:
              type: object
              # Kept, so that a misspelt field is refused by name and not dropped in silence.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                delivery: &delivery
                  type: object
                  description: A subscriber's own is used in place of the Channel's. The two are not merged.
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
                subscribers:
                  type: array
                  description: Knative's controller writes one for each Subscription. Without Knative, write them yourself.
                  items:
                    type: object
                    required: [uid]
                    properties:
                      uid: {type: string, minLength: 1, description: "Up to 36 lower-case letters, digits and hyphens."}
                      generation: {type: integer, format: int64}
                      name: {type: string, description: What its dead letters and pages call it.}
                      subscriberUri: {type: string, description: "Without it, the event itself goes to replyUri."}
                      subscriberCACerts: {type: string, description: PEM certificates to trust for subscriberUri.}
                      subscriberAudience: {type: string, description: Each delivery carries a token with this audience.}
                      replyUri: {type: string, description: "Where its replies go. Without it, they are dropped."}
                      replyCACerts: {type: string, description: PEM certificates to trust for replyUri.}
                      replyAudience: {type: string, description: Each reply carries a token with this audience.}
                      delivery: *delivery
                      auth: &auth
                        type: object
                        properties:
                          serviceAccountName: {type: string}
                          serviceAccountNames: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                address: &address
                  type: object
                  properties:
                    name: {type: string}
                    url: {type: string}
                    CACerts: {type: string}
                    audience: {type: string, description: What a sender's token must be for.}
                addresses: {type: array, items: *address}
                policies:
                  type: array
                  description: The EventPolicies that apply.
                  items: {type: object, properties: {apiVersion: {type: string}, name: {type: string}}}
                auth: *auth
                observedGeneration: {type: integer, format: int64}
                projectId: {type: string}
                topicId: {type: string}
                deadLetterSinkUri: {type: string}
                deadLetterSinkCACerts: {type: string}
                deadLetterSinkAudience: {type: string}
                conditions: &conditions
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
                subscribers:
                  type: array
                  items:
                    type: object
                    properties:
                      uid: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      ready: {type: string, description: True once its route is stored and its addresses are allowed.}
                      message: {type: string}
                      conditions: *conditions
