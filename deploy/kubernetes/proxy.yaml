# Access through a proxy, with one-minute tokens. It needs the TLS Secret `proxy-tls`, and the
# ConfigMap `issuer` with the CA of the exporter's issuer as `ca.crt`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proxy
  namespace: picket
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-proxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-reader}
subjects:
  - {kind: ServiceAccount, name: proxy, namespace: picket}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
  namespace: picket
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: picket-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: picket-proxy}
    spec:
      serviceAccountName: proxy
      containers:
        - name: proxy
          image: registry.example/picket:0.1.0 # change: built from deploy/Containerfile
          args:
            - proxy
            - --cluster=west # change: this cluster's name in clusters.toml
            - --issuer=https://border.example:9443 # change
            - --issuer-ca-file=/etc/picket/issuer/ca.crt
            - --listen=0.0.0.0:8443
            - --cert-file=/etc/picket/tls/tls.crt
            - --key-file=/etc/picket/tls/tls.key
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
          volumeMounts:
            - {name: tls, mountPath: /etc/picket/tls, readOnly: true}
            - {name: issuer, mountPath: /etc/picket/issuer, readOnly: true}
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
        - name: tls
          secret: {secretName: proxy-tls, defaultMode: 0440}
        - name: issuer
          configMap: {name: issuer}
---
apiVersion: v1
kind: Service
metadata:
  name: proxy
  namespace: picket
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: picket-proxy}
  ports:
    - {name: https, port: 443, targetPort: https}
