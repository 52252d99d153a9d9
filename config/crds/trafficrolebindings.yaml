apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: trafficrolebindings.picket.internal}
spec:
  group: picket.internal
  scope: Namespaced
  names: {kind: TrafficRoleBinding, plural: trafficrolebindings, singular: trafficrolebinding}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Lets clients reach a role's servers in this namespace.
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
                  enum: [TrafficRole, ClusterTrafficRole]
                name: {type: string}
                apiGroup: {type: string}
