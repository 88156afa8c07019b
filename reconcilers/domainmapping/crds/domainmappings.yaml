apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: domainmappings.serving.knative.dev
  labels: {duck.knative.dev/addressable: "true"}
spec:
  group: serving.knative.dev
  scope: Namespaced
  names:
    kind: DomainMapping
    plural: domainmappings
    singular: domainmapping
    shortNames: [dm]
    categories: [all, knative, serving]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: URL, type: string, jsonPath: .status.url}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Sends requests for the domain that is its name to a Service in its namespace.
          properties:
            # Nothing is `required` here, so that the webhook can list every wrong field in one refusal.
            spec:
              type: object
              properties:
                ref:
                  type: object
                  description: Required. A Service, or an object whose address is a Service in this namespace.
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    namespace: {type: string, description: "Only this object's own, which is the default."}
                    address: {type: string, description: "The name of an entry in the target's status.addresses."}
                    group: {type: string, description: Refused. Write the group in apiVersion.}
                tls:
                  type: object
                  description: Serve the domain by HTTPS.
                  properties:
                    secretName: {type: string, description: A Secret in this namespace with tls.crt and tls.key.}
            status:
              type: object
              # Knative Serving's controller, where it runs, writes fields of its own.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                url: {type: string}
                address:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    url: {type: string}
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
