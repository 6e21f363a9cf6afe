# After flawline.yaml: kubectl patch statefulset flawline --patch-file docker/kubernetes/gpu.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: flawline }
spec:
  serviceName: flawline
  selector:
    matchLabels: { app: flawline }
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: server
          image: flawline:0.1.0-gpu
          env:
            - { name: FLAWLINE_SERVE_BACKEND, value: tensorrt }
          resources:
            requests: { memory: 6Gi }
            limits: { memory: 6Gi, nvidia.com/gpu: "1" }
