{{- if and .Values.aggregator.enabled .Values.operator.enabled }}
{{- $config := include "fedxai.dialling" . | fromYaml }}
{{ include "fedxai.config" (list . "operator" $config) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fedxai.metadata" (list . "operator" "operator") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "fedxai.labels" (list . "operator") | nindent 6 }}
  template:
    metadata:
      {{- include "fedxai.podMetadata" (list . "operator" dict) | nindent 6 }}
    spec:
      {{- include "fedxai.pod" (list . "") | nindent 6 }}
      terminationGracePeriodSeconds: 1
      containers:
        - name: operator
          command: [sleep, infinity]
          workingDir: /tmp
          {{- include "fedxai.container" (list . nil) | nindent 10 }}
          volumeMounts:
            - {name: party, mountPath: /etc/fedxai, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- include "fedxai.items" .Values.pods.volumeMounts | indent 12 }}
      volumes:
        {{- include "fedxai.partyVolume" (list . "operator") | nindent 8 }}
        - {name: tmp, emptyDir: {}}
        {{- include "fedxai.items" .Values.pods.volumes | indent 8 }}
{{- end }}
