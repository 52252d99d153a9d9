# Access through an agent, which connects out to NATS and accepts no connections. It needs the
# Secret `nats`, with the keys `password` and `ca.crt`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: picket
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-reader}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: picket}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  namespace: picket
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: picket-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: picket-agent}
    spec:
      serviceAccountName: agent
      containers:
        - name: agent
          image: registry.example/picket:0.1.0 # change: built from deploy/Containerfile
          args:
            - agent
            - --cluster=west # change: this cluster's name in clusters.toml
            - --nats=tls://nats.example:4222 # change
            - --ca-file=/etc/picket/nats/ca.crt
            - --user=west # change
            - --password-file=/etc/picket/nats/password
          volumeMounts:
            - {name: nats, mountPath: /etc/picket/nats, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: nats
          secret: {secretName: nats, defaultMode: 0440}
