apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: trafficpermissions.picket.internal}
spec:
  group: picket.internal
  scope: Namespaced
  names: {kind: TrafficPermission, plural: trafficpermissions, singular: trafficpermission}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Kuma's TrafficPermission, confined to its namespace's inbounds.
          type: object
          required: [spec]
          properties:
            mesh: {type: string}
            spec:
              type: object
              required: [sources, destinations]
              properties:
                sources:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [match]
                    properties:
                      match:
                        type: object
                        additionalProperties: {type: string}
                        minProperties: 1
                destinations:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [match]
                    properties:
                      match:
                        type: object
                        additionalProperties: {type: string}
                        minProperties: 1
