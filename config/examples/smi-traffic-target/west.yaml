apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
spec: {serviceAccountName: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
apiVersion: specs.smi-spec.io/v1alpha4
kind: TCPRoute
metadata: {name: api, namespace: bank}
spec:
  matches: {ports: [8443]}
---
apiVersion: access.smi-spec.io/v1alpha3
kind: TrafficTarget
metadata: {name: ledger, namespace: bank}
spec:
  destination: {kind: ServiceAccount, name: ledger}
  sources: [{kind: ServiceAccount, name: web, namespace: shop}]
  rules: [{kind: TCPRoute, name: api}]
