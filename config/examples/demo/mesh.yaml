# West's mesh, in SMI. The shop's web may read today's rates, and make no other request.
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: rates, namespace: market, labels: {app: rates}}
spec:
  serviceAccountName: rates
  containers:
    - name: rates
      image: rates
status: {phase: Running, podIP: 10.2.0.30}
---
apiVersion: specs.smi-spec.io/v1alpha4
kind: HTTPRouteGroup
metadata: {name: rates, namespace: market}
spec:
  matches: [{name: today, methods: [GET], pathRegex: /today$}]
---
apiVersion: access.smi-spec.io/v1alpha3
kind: TrafficTarget
metadata: {name: read-rates, namespace: market}
spec:
  destination: {kind: ServiceAccount, name: rates}
  sources: [{kind: ServiceAccount, name: web, namespace: shop}]
  rules: [{kind: HTTPRouteGroup, name: rates}]
