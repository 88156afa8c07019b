apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterdomainclaims.networking.internal.knative.dev
spec:
  group: networking.internal.knative.dev
  scope: Cluster
  names:
    kind: ClusterDomainClaim
    plural: clusterdomainclaims
    singular: clusterdomainclaim
    shortNames: [cdc]
    categories: [knative-internal, networking]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Holder, type: string, jsonPath: .spec.namespace}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Reserves the domain that is its name for one namespace.
          required: [spec]
          properties:
            spec:
              type: object
              required: [namespace]
              properties:
                namespace: {type: string, description: The only namespace that may map the domain.}
