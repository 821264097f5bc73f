{{- $part := list . "dashboard" }}
{{- if and .Values.dashboard.enabled .Values.database.secretName }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "steadyrun.metadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "steadyrun.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "steadyrun.labels" $part | nindent 8 }}
    spec:
      {{- include "steadyrun.podOffGpuNodes" . | nindent 6 }}
      automountServiceAccountToken: false
      containers: {{- include "steadyrun.dashboardContainer" . | nindent 8 }}
      volumes: {{- include "steadyrun.storeVolumes" . | nindent 8 }}
{{- end }}
{{- if and .Values.dashboard.enabled .Values.dashboard.service }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.dashboardFrom) }}
{{- fail "dashboard.service: the dashboard has no sign-in. Name your proxy in networkPolicy.dashboardFrom." }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "steadyrun.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "steadyrun.selector" (list . (include "steadyrun.dashboardPod" .)) | nindent 4 }}
  ports:
    - {name: http, port: 8501, targetPort: dashboard}
{{- end }}
