apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
# An ingress peer cannot name an address, so this one names the cluster.
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata: {name: from-east}
spec:
  tier: Admin
  priority: 10
  subject: {namespaces: {}}
  ingress:
    - action: Accept
      from:
        - pods:
            podSelector: {matchLabels: {picket.internal/cluster: east, app: web}}
      protocols: [{tcp: {destinationPort: {number: 443}}}]
    - action: Deny
      from:
        - namespaces: {matchLabels: {picket.internal/cluster: east}}
