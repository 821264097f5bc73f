{{- $parts := ternary (list "operator" "agent") (list "operator") .Values.agent.enabled }}
{{- range $part := $parts }}
---
apiVersion: v1
kind: Service
metadata: {{- include "steadyrun.metadata" (list $ $part) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "steadyrun.selector" (list $ $part) | nindent 4 }}
  ports:
    - {name: metrics, port: {{ ternary 9746 9747 (eq $part "operator") }}, targetPort: metrics}
{{- if $.Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "steadyrun.metadata" (list $ $part) | nindent 2 }}
  {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "steadyrun.selector" (list $ $part) | nindent 6 }}
  endpoints:
    # The agent's own `node` label must win over any that relabelling adds.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- end }}
