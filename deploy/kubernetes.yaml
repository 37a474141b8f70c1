# One replica a GPU, on any number of machines. Push the image, name it below, and then:
#   kubectl create secret generic papagan --from-literal=PAPAGAN_API_KEY=...
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: papagan
spec:
  replicas: 2
  # Needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  progressDeadlineSeconds: 3900
  selector:
    matchLabels: {app: papagan}
  template:
    metadata:
      labels: {app: papagan}
    spec:
      # The Service below would otherwise set PAPAGAN_PORT to tcp://ADDRESS:8000.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: papagan
          image: papagan:cuda
          env:
            - {name: PAPAGAN_MODEL, value: papagan-1.3b}
            - {name: PAPAGAN_DEVICE, value: cuda}
            - name: PAPAGAN_API_KEY
              valueFrom:
                secretKeyRef: {name: papagan, key: PAPAGAN_API_KEY}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          # Up to an hour for the download.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 720
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          # The server refuses new requests from SIGTERM on, so let the Service drop this pod first.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Outlives a restart of the container. Use a shared claim to spare each new pod the download.
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
# Connections are spread over all pods.
apiVersion: v1
kind: Service
metadata:
  name: papagan
spec:
  selector: {app: papagan}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# For clients of /v1/responses that name earlier responses, which only one pod remembers.
apiVersion: v1
kind: Service
metadata:
  name: papagan-sticky
spec:
  selector: {app: papagan}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: papagan
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: papagan}
