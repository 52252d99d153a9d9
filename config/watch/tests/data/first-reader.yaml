# The reader role of picket 0.1.0, which clusters keep until their owners apply a newer one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: first-reader
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [offloading.liqo.io]
    resources: [namespaceoffloadings]
    verbs: [get, list, watch]
  - apiGroups: [networking.liqo.io]
    resources: [configurations]
    verbs: [get, list, watch]
  - apiGroups: [net.liqo.io]
    resources: [tunnelendpoints]
    verbs: [get, list, watch]
  - apiGroups: [ipam.liqo.io]
    resources: [ips]
    verbs: [get, list, watch]
  - apiGroups: [access.smi-spec.io]
    resources: [identitybindings, traffictargets]
    verbs: [get, list, watch]
  - apiGroups: [specs.smi-spec.io]
    resources: [httproutegroups, tcproutes, udproutes]
    verbs: [get, list, watch]
  - apiGroups: [kuma.io]
    resources: [dataplanes, meshtrafficpermissions, trafficpermissions]
    verbs: [get, list, watch]
  - apiGroups: [picket.internal]
    resources:
      - clusternetworkpolicies
      - clustertrafficrolebindings
      - clustertrafficroles
      - policies
      - trafficpermissions
      - trafficrolebindings
      - trafficroles
    verbs: [get, list, watch]
