apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
# East's pods have an identity here because the policy names east's trust domain.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ledger, namespace: bank}
spec:
  selector: {matchLabels: {app: ledger}}
  rules:
    - from: [{source: {principals: [east.example/ns/shop/sa/web]}}]
      to: [{operation: {ports: ["8080"], methods: [GET]}}]
