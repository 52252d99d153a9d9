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
apiVersion: v1
kind: Pod
metadata:
  name: rates
  namespace: bank
  labels: {app: rates}
status: {phase: Running, podIP: 10.2.0.21}
---
apiVersion: picket.internal/v1alpha1
kind: Policy
metadata: {name: ledger, namespace: bank}
spec:
  allow: [{source: shop/web, destination: ledger}]
  deny: [{source: "*", destination: ledger}]
---
apiVersion: picket.internal/v1alpha1
kind: TrafficRole
metadata: {name: rates, namespace: bank}
rules:
  - resources: [{kind: Pod, name: rates}]
---
apiVersion: picket.internal/v1alpha1
kind: TrafficRoleBinding
metadata: {name: rates, namespace: bank}
roleRef: {kind: TrafficRole, name: rates}
subjects: [{kind: ServiceAccount, name: default, namespace: shop}]
