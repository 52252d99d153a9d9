apiVersion: v1
kind: Namespace
metadata:
  name: bank
  labels: {kuma.io/sidecar-injection: enabled}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: bank}
spec:
  selector: {app: ledger}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: kuma.io/v1alpha1
kind: TrafficPermission
mesh: default
metadata: {name: allow-all}
spec:
  sources: [{match: {kuma.io/service: "*"}}]
  destinations: [{match: {kuma.io/service: "*"}}]
---
# An inbound obeys only its most specific permission, so allow-all no longer applies to this one.
apiVersion: kuma.io/v1alpha1
kind: TrafficPermission
mesh: default
metadata: {name: ledger}
spec:
  sources: [{match: {app: web}}]
  destinations: [{match: {kuma.io/service: ledger_bank_svc_443}}]
