# What the exporter may read: the kinds that affect a verdict, and nothing else. Apply this file
# first, then the file for one access method, and apply it again after each upgrade of picket. A
# rule for a kind that is not installed does no harm.
apiVersion: v1
kind: Namespace
metadata:
  name: picket
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-reader
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, serviceaccounts, services]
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
    resources: [networkpolicies, servicecidrs]
    verbs: [get, list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [cilium.io]
    resources:
      - ciliumcidrgroups
      - ciliumclusterwidenetworkpolicies
      - ciliumnetworkpolicies
      - ciliumnodes
    verbs: [get, list, watch]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [globalnetworkpolicies, globalnetworksets, networkpolicies, networksets, tiers]
    verbs: [get, list, watch]
  - apiGroups: [crd.antrea.io]
    resources: [clustergroups, clusternetworkpolicies, groups, networkpolicies, tiers]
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
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies]
    verbs: [get, list, watch]
  - apiGroups: [kuma.io]
    resources: [dataplanes, meshes, meshidentities, meshtrafficpermissions, trafficpermissions]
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
  # picket does not enforce these kinds of policy. It lists them only to report that they exist.
  - apiGroups: [consul.hashicorp.com]
    resources: [serviceintentions]
    verbs: [list]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [multi-networkpolicies]
    verbs: [list]
  - apiGroups: [k8s.ovn.org]
    resources: [egressfirewalls]
    verbs: [list]
  - apiGroups: [networking.gke.io]
    resources: [fqdnnetworkpolicies]
    verbs: [list]
  - apiGroups: [networking.k8s.aws]
    resources: [applicationnetworkpolicies, clusternetworkpolicies]
    verbs: [list]
  - apiGroups: [policy.linkerd.io]
    resources: [authorizationpolicies, serverauthorizations, servers]
    verbs: [list]
  - apiGroups: [vpcresources.k8s.aws]
    resources: [securitygrouppolicies]
    verbs: [list]
