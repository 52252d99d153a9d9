apiVersion: crd.antrea.io/v1beta1
kind: ClusterGroup
metadata: {name: partners}
spec: {ipBlocks: [{cidr: 10.1.0.0/16}]}
---
apiVersion: crd.antrea.io/v1beta1
kind: ClusterNetworkPolicy
metadata: {name: partners}
spec:
  tier: securityops
  priority: 5
  appliedTo: [{namespaceSelector: {}}]
  ingress:
    - {name: https, action: Pass, from: [{group: partners}], ports: [{port: 443}]}
    - {name: the-rest, action: Reject, from: [{group: partners}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger, namespace: bank}
spec:
  podSelector: {matchLabels: {app: ledger}}
  ingress:
    - from:
        - ipBlock: {cidr: 10.1.0.1/32}
        - podSelector: {matchLabels: {app: portal}}
---
apiVersion: v1
kind: Pod
metadata: {name: ledger, namespace: bank, labels: {app: ledger}}
status: {phase: Running, podIP: 10.2.0.1}
---
apiVersion: v1
kind: Pod
metadata: {name: portal, namespace: bank, labels: {app: portal}}
status: {phase: Running, podIP: 10.2.0.2}
