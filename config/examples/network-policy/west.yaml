apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger, namespace: bank}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      containers:
        - name: ledger
          image: example.com/ledger
          ports: [{name: api, containerPort: 8443}]
---
# Mentioning picket.internal/cluster lets a selector see the other cluster's pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger, namespace: bank}
spec:
  podSelector: {matchLabels: {app: ledger}}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {picket.internal/cluster: east, kubernetes.io/metadata.name: shop}
          podSelector: {matchLabels: {app: web}}
      ports: [{port: api}]
