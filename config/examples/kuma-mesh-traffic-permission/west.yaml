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
# The last entry that matches the client decides.
apiVersion: kuma.io/v1alpha1
kind: MeshTrafficPermission
metadata: {name: ledger, namespace: bank}
spec:
  targetRef: {kind: Dataplane, labels: {app: ledger}}
  from:
    - targetRef: {kind: MeshSubset, tags: {kuma.io/zone: east}}
      default: {action: Allow}
    - targetRef: {kind: MeshSubset, tags: {app: cart}}
      default: {action: Deny}
