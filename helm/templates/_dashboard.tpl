{{- define "steadyrun.dashboardContainer" -}}
- name: dashboard
  {{- include "steadyrun.image" . | nindent 2 }}
  args: [dashboard, --port=8501, --address={{ ternary "0.0.0.0" "127.0.0.1" .Values.dashboard.service }}]
  env: {{- include "steadyrun.storeEnv" . | nindent 4 }}
  ports:
    - {name: dashboard, containerPort: 8501}
  {{- range $probe, $failures := dict "startupProbe" 20 "livenessProbe" 4 "readinessProbe" 2 }}
  {{ $probe }}:
    # The kubelet cannot reach a port on loopback, so the check runs inside.
    exec:
      command: [python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/_stcore/health')"]
    periodSeconds: 15
    timeoutSeconds: 10
    failureThreshold: {{ $failures }}
  {{- end }}
  resources: {{ toJson .Values.dashboard.resources }}
  {{- include "steadyrun.lockedDown" . | nindent 2 }}
  volumeMounts: {{- include "steadyrun.storeMounts" . | nindent 4 }}
{{- end }}

{{/* On SQLite the dashboard shares the operator's pod, since only that pod has the volume. */}}
{{- define "steadyrun.dashboardPod" -}}
{{- ternary "operator" "dashboard" (not .Values.database.secretName) -}}
{{- end }}
