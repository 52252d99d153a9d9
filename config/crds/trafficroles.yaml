apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: trafficroles.picket.internal}
spec:
  group: picket.internal
  scope: Namespaced
  names: {kind: TrafficRole, plural: trafficroles, singular: trafficrole}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Servers in one namespace.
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
