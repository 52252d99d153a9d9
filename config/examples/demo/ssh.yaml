# Someone at the bank opens the ledger's SSH port to every address.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger-ssh, namespace: bank}
spec:
  podSelector: {matchLabels: {app: ledger}}
  ingress:
    - ports: [{port: 22}]
