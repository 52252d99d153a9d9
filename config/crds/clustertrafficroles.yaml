apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clustertrafficroles.picket.internal}
spec:
  group: picket.internal
  scope: Cluster
  names: {kind: ClusterTrafficRole, plural: clustertrafficroles, singular: clustertrafficrole}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Servers in any namespace that a binding reaches.
          type: object
          properties:
            rules:
              type: array
              items:
                type: object
                properties:
                  resources:
                    type: array
                    items:
                      type: object
                      required: [kind]
                      properties:
                        kind: {type: string}
                        name: {type: string}
                        namespace: {type: string}
                        apiGroup: {type: string}
                  methods:
                    type: array
                    items: {type: string}
                  paths:
                    type: array
                    items: {type: string}
