# kubectl create configmap flawline-models --from-file=roller.onnx
# kubectl apply -f docker/kubernetes/flawline.yaml
apiVersion: apps/v1
kind: StatefulSet  # Each replica keeps its journal.
metadata: { name: flawline }
spec:
  serviceName: flawline
  podManagementPolicy: Parallel
  minReadySeconds: 5
  updateStrategy: { type: RollingUpdate }
  selector:
    matchLabels: { app: flawline }
  template:
    metadata:
      labels: { app: flawline }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # Kubernetes would otherwise set FLAWLINE_* variables of its own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: flawline }
      containers:
        - name: server
          image: flawline:0.1.0
          env:
            - { name: FLAWLINE_SERVE_MODELS, value: /models/roller.onnx }
            # gRPC probes cannot use TLS. The network policy below limits who may connect.
            - { name: FLAWLINE_SERVE_INSECURE, value: "1" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9464 }
          startupProbe: { grpc: { port: 50051 }, periodSeconds: 2, failureThreshold: 300 }
          readinessProbe: { grpc: { port: 50051 }, periodSeconds: 2, failureThreshold: 1 }
          livenessProbe: { grpc: { port: 50051 }, periodSeconds: 5, failureThreshold: 3 }
          lifecycle:
            # Time for the service to stop sending new connections here.
            preStop: { exec: { command: [sleep, "5"] } }
          resources:
            # Whole cores and equal limits let the static CPU manager give the pod cores of its own.
            requests: { cpu: "2", memory: 1536Mi }
            limits: { cpu: "2", memory: 1536Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: state, mountPath: /var/lib/flawline }
      volumes:
        - name: models
          configMap: { name: flawline-models }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata: { name: flawline }
spec:
  selector: { app: flawline }
  ports:
    - { name: grpc, port: 50051, appProtocol: grpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: flawline }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: flawline }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: flawline }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: flawline }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 40 } }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: flawline }
spec:
  podSelector:
    matchLabels: { app: flawline }
  ingress:
    - from:
        - podSelector:
            matchLabels: { flawline-client: "true" }
      ports: [{ port: 50051 }]
    - ports: [{ port: 9464 }]
