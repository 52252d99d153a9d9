apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: policies.picket.internal}
spec:
  group: picket.internal
  scope: Namespaced
  names: {kind: Policy, plural: policies, singular: policy}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Pairs of service accounts that may or may not connect. Allow beats deny.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                allow:
                  type: array
                  items:
                    type: object
                    required: [source, destination]
                    properties:
                      source: {type: string}
                      destination: {type: string}
                deny:
                  type: array
                  items:
                    type: object
                    required: [source, destination]
                    properties:
                      source: {type: string}
                      destination: {type: string}
