apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusternetworkpolicies.picket.internal}
spec:
  group: picket.internal
  scope: Cluster
  names: {kind: ClusterNetworkPolicy, plural: clusternetworkpolicies, singular: clusternetworkpolicy}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The December 2020 draft of cluster-scoped network policy.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [appliedTo]
              properties:
                appliedTo:
                  type: object
                  required: [namespaceSelector]
                  properties:
                    namespaceSelector: &selector
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties: {type: string}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator:
                                type: string
                                enum: [In, NotIn, Exists, DoesNotExist]
                              values:
                                type: array
                                items: {type: string}
                    podSelector: *selector
                ingress:
                  type: array
                  items:
                    type: object
                    required: [action]
                    properties:
                      name: {type: string}
                      action:
                        type: string
                        enum: [Deny, Allow, BaselineAllow]
                      from:
                        type: array
                        items:
                          type: object
                          properties:
                            ipBlock:
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except:
                                  type: array
                                  items: {type: string}
                            namespaces:
                              type: object
                              properties:
                                selector: *selector
                                except:
                                  type: array
                                  items: *selector
                                self: {type: boolean}
                            namespaceSelector: *selector
                            podSelector: *selector
                      except:
                        type: array
                        items:
                          type: object
                          properties:
                            namespaces:
                              type: object
                              properties:
                                selector: *selector
                                except:
                                  type: array
                                  items: *selector
                                self: {type: boolean}
                            namespaceSelector: *selector
                            podSelector: *selector
                      ports:
                        type: array
                        items:
                          type: object
                          properties:
                            protocol:
                              type: string
                              enum: [TCP, UDP, SCTP]
                            port: {x-kubernetes-int-or-string: true}
                            endPort: {type: integer, minimum: 1, maximum: 65535}
                egress:
                  type: array
                  items:
                    type: object
                    required: [action]
                    properties:
                      name: {type: string}
                      action:
                        type: string
                        enum: [Deny, Allow, BaselineAllow]
                      to:
                        type: array
                        items:
                          type: object
                          properties:
                            ipBlock:
                              type: object
                              required: [cidr]
                              properties:
                                cidr: {type: string}
                                except:
                                  type: array
                                  items: {type: string}
                            namespaces:
                              type: object
                              properties:
                                selector: *selector
                                except:
                                  type: array
                                  items: *selector
                                self: {type: boolean}
                            namespaceSelector: *selector
                            podSelector: *selector
                      except:
                        type: array
                        items:
                          type: object
                          properties:
                            namespaces:
                              type: object
                              properties:
                                selector: *selector
                                except:
                                  type: array
                                  items: *selector
                                self: {type: boolean}
                            namespaceSelector: *selector
                            podSelector: *selector
                      ports:
                        type: array
                        items:
                          type: object
                          properties:
                            protocol:
                              type: string
                              enum: [TCP, UDP, SCTP]
                            port: {x-kubernetes-int-or-string: true}
                            endPort: {type: integer, minimum: 1, maximum: 65535}
