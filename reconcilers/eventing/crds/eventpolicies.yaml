apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: eventpolicies.eventing.knative.dev
spec:
  group: eventing.knative.dev
  scope: Namespaced
  names: {kind: EventPolicy, plural: eventpolicies, singular: eventpolicy, categories: [all, knative, eventing]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
      schema:
        openAPIV3Schema:
          type: object
          description: Says who may send to Brokers of its namespace. Once one applies, only those whom a policy names may.
          properties:
            spec:
              type: object
              # Here and below, so that a misspelt field is refused by name. Dropping it could widen the policy.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                to:
                  type: array
                  description: The Brokers that it applies to, each by a ref or a selector. If empty, all of the namespace.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      ref:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          apiVersion: {type: string}
                          kind: {type: string}
                          name: {type: string}
                      selector:
                        type: object
                        description: A label selector, with the apiVersion and kind to select from.
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          apiVersion: {type: string}
                          kind: {type: string}
                          matchLabels: {type: object, additionalProperties: {type: string}}
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                key: {type: string}
                                operator: {type: string, description: "In, NotIn, Exists or DoesNotExist."}
                                values: {type: array, items: {type: string}}
                from:
                  type: array
                  description: Who may send, each by a sub or a ref.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      sub: {type: string, description: "system:serviceaccount:NAMESPACE:NAME, which may end in *."}
                      ref:
                        type: object
                        description: A Trigger or a source. It stands for its status.auth.serviceAccountName.
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          apiVersion: {type: string}
                          kind: {type: string}
                          name: {type: string}
                          namespace: {type: string, description: "Default: the policy's own."}
                filters:
                  type: array
                  description: As a Trigger's filters. The policy allows only the events that pass them all.
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                from: {type: array, description: The subjects that spec.from stands for., items: {type: string}}
                observedGeneration: {type: integer, format: int64}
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
