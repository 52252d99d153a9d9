apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
apiVersion: v1
kind: Pod
metadata:
  name: audit
  namespace: bank
  labels: {app: audit}
status: {phase: Running, podIP: 10.2.0.21}
---
apiVersion: picket.internal/v1alpha1
kind: ClusterNetworkPolicy
metadata: {name: tenants}
spec:
  appliedTo: {namespaceSelector: {}}
  ingress:
    - action: BaselineAllow
      from: [{namespaces: {self: true}}]
    - action: Allow
      from: [{ipBlock: {cidr: 10.1.0.10/32}}]
    - action: Deny
      ports: [{port: 22}]
