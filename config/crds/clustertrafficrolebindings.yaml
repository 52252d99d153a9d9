apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clustertrafficrolebindings.picket.internal}
spec:
  group: picket.internal
  scope: Cluster
  names: {kind: ClusterTrafficRoleBinding, plural: clustertrafficrolebindings, singular: clustertrafficrolebinding}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Lets clients reach a role's servers in every namespace.
          type: object
          required: [roleRef]
          properties:
            subjects:
              type: array
              items:
                type: object
                required: [kind]
                properties:
                  kind: {type: string}
                  name: {type: string}
                  namespace: {type: string}
                  apiGroup: {type: string}
            roleRef:
              type: object
              required: [kind, name]
              properties:
                kind:
                  type: string
                  enum: [ClusterTrafficRole]
                name: {type: string}
                apiGroup: {type: string}
