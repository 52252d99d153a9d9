apiVersion: projectcalico.org/v3
kind: Tier
metadata: {name: security}
spec: {order: 100, defaultAction: Pass}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkSet
metadata: {name: east, labels: {role: partner}}
spec: {nets: [10.1.0.0/16]}
---
apiVersion: projectcalico.org/v3
kind: GlobalNetworkPolicy
metadata: {name: security.partners}
spec:
  tier: security
  ingress:
    - {action: Pass, protocol: TCP, source: {selector: role == 'partner'}, destination: {ports: [443]}}
    - {action: Deny, source: {selector: role == 'partner'}}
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
