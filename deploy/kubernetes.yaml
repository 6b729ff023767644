apiVersion: v1
kind: Service
metadata:
  name: teletensor
spec:
  selector:
    app.kubernetes.io/name: teletensor
  ports:
    - name: grpc
      port: 7531
      targetPort: grpc
      # Clients pin the server's certificate, so a mesh has to pass the bytes through.
      appProtocol: tls
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: teletensor
spec:
  # A client's arrays live in one pod, so a second replica would be another server.
  replicas: 1
  serviceName: teletensor
  selector:
    matchLabels:
      app.kubernetes.io/name: teletensor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: teletensor
    spec:
      # Service links would set TELETENSOR_PORT and its kin, which look like settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Time to drain, and for the last checkpoint.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 7531
        runAsGroup: 7531
        fsGroup: 7531
        # By default each mount opens every file to the group, and the server refuses such a token
        # file.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: teletensor
          # Built from deploy/Dockerfile. Name the registry that you pushed it to.
          image: registry.example/teletensor:0.1.0
          env:
            - name: TELETENSOR_LOG_FORMAT
              value: json
          ports:
            - name: grpc
              containerPort: 7531
          # Arrays get 80% of the limit.
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 8Gi
          # The kubelet's own gRPC probe cannot speak TLS.
          startupProbe:
            exec:
              command: [teletensor, health]
            timeoutSeconds: 10
            periodSeconds: 5
            # Ten minutes: the server reads its checkpoints before it listens.
            failureThreshold: 120
          readinessProbe:
            exec:
              command: [teletensor, health]
            timeoutSeconds: 10
            periodSeconds: 15
          livenessProbe:
            exec:
              command: [teletensor, health]
            timeoutSeconds: 10
            periodSeconds: 30
            # A restart loses every unnamed array, so it waits for three minutes of failures.
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/teletensor
            - name: scratch
              mountPath: /tmp
      volumes:
        # A write to a bucket can be staged here whole. When this volume is full the write fails,
        # whereas a full emptyDir gets the pod evicted, with everyone's arrays.
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests:
                    storage: 20Gi
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
