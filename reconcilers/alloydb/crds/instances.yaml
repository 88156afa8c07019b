apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: alloydbinstances.alloydb.cnrm.cloud.google.com
spec:
  group: alloydb.cnrm.cloud.google.com
  scope: Namespaced
  names:
    kind: AlloyDBInstance
    plural: alloydbinstances
    singular: alloydbinstance
    shortNames:
    - gcpalloydbinstance
    - gcpalloydbinstances
    categories:
    - gcp
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].status
    - name: Status
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].reason
    - name: Status Age
      type: date
      jsonPath: .status.conditions[?(@.type=='Ready')].lastTransitionTime
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A primary, read pool or secondary instance of an AlloyDB cluster. A field left unset is not managed.
        type: object
        required:
        - spec
        properties:
          spec:
            type: object
            required:
            - clusterRef
            properties:
              clusterRef:
                description: The cluster that holds the instance. Immutable.
                type: object
                properties:
                  external: {type: string}
                  name: {type: string}
                  namespace: {type: string}
              resourceID:
                description: The ID in the cloud, if it is not metadata.name. Immutable.
                type: string
              instanceType:
                description: PRIMARY, READ_POOL or SECONDARY. Immutable.
                type: string
              instanceTypeRef:
                description: The type, as external, or the name of an AlloyDBCluster whose clusterType it takes. Immutable.
                type: object
                properties:
                  external: {type: string}
                  name: {type: string}
                  namespace: {type: string}
              annotations:
                description: Annotations of the cloud resource, apart from metadata.annotations.
                type: object
                additionalProperties: {type: string}
              displayName:
                description: A name for people.
                type: string
              availabilityType:
                description: REGIONAL (the default) or ZONAL.
                type: string
              gceZone:
                description: The zone of a ZONAL instance. The API never returns it, so drift is not seen.
                type: string
              databaseFlags:
                description: PostgreSQL flags, replaced as a whole. Quote "on" and "off". Some flags restart the instance.
                type: object
                additionalProperties: {type: string}
              machineConfig:
                description: The size of each node.
                type: object
                properties:
                  cpuCount:
                    description: Must match machineType if both are set.
                    type: integer
                    format: int32
                  machineType:
                    description: Such as n2-highmem-4.
                    type: string
              readPoolConfig:
                description: Required for a READ_POOL, and refused on other types.
                type: object
                properties:
                  nodeCount:
                    description: At least 1.
                    type: integer
                    format: int32
              networkConfig:
                type: object
                properties:
                  enablePublicIp:
                    description: Whether clients can connect over a public address.
                    type: boolean
                  enableOutboundPublicIp:
                    description: Whether the database can connect out over public addresses.
                    type: boolean
                  authorizedExternalNetworks:
                    description: The ranges that may reach the public address.
                    type: array
                    items:
                      type: object
                      properties:
                        cidrRange: {type: string}
              connectionPoolConfig:
                description: Managed connection pooling.
                type: object
                properties:
                  enabled: {type: boolean}
                  flags:
                    type: object
                    additionalProperties: {type: string}
              queryInsightsConfig:
                description: Query insights. Not together with observabilityConfig.
                type: object
                properties:
                  queryStringLength:
                    description: 256 to 4500.
                    type: integer
                    format: int32
                  queryPlansPerMinute: {type: integer, format: int32}
                  recordApplicationTags: {type: boolean}
                  recordClientAddress: {type: boolean}
              observabilityConfig:
                description: Advanced query insights. Not together with queryInsightsConfig.
                type: object
                properties:
                  enabled: {type: boolean}
                  preserveComments: {type: boolean}
                  trackWaitEvents: {type: boolean}
                  maxQueryStringLength: {type: integer, format: int32}
                  recordApplicationTags: {type: boolean}
                  queryPlansPerMinute: {type: integer, format: int32}
                  trackActiveQueries: {type: boolean}
                  trackClientAddress: {type: boolean}
                  assistiveExperiencesEnabled: {type: boolean}
          status:
            type: object
            properties:
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string}
              observedGeneration: {type: integer, format: int64}
              externalRef:
                description: The full name of the resource. Once set, the object stands for no other.
                type: string
              name: {type: string}
              uid: {type: string}
              observedState:
                type: object
                properties:
                  connectionPoolConfig:
                    type: object
                    properties:
                      poolerCount: {type: integer, format: int32}
                  observabilityConfig:
                    type: object
                    properties:
                      trackWaitEventTypes: {type: boolean}
              state: {type: string}
              reconciling: {type: boolean}
              createTime: {type: string}
              updateTime: {type: string}
              ipAddress: {type: string}
              publicIpAddress: {type: string}
              outboundPublicIpAddresses:
                type: array
                items: {type: string}
