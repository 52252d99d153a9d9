# The bank. Two of the shop's apps may use the ledger's API.
---
apiVersion: v1
kind: Pod
metadata: {name: ledger, namespace: bank, labels: {app: ledger}}
spec:
  containers:
    - name: ledger
      image: ledger
      ports: [{name: api, containerPort: 8443}]
status: {phase: Running, podIP: 10.2.0.20}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger-api, namespace: bank}
spec:
  podSelector: {matchLabels: {app: ledger}}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              picket.internal/cluster: east
              kubernetes.io/metadata.name: shop
          podSelector:
            matchExpressions: [{key: app, operator: In, values: [web, reports]}]
      ports: [{port: api}]
