{{- if .Values.serve.enabled }}
{{- $root := dict }}
{{- include "fedxai.overriding" (list . .Values.serve $root) }}
{{- $config := include "fedxai.dialling" . | fromYaml }}
{{- $selector := include "fedxai.labels" (list . "serve") | fromYaml }}
{{- /* A file for each name, so that no pod serves the old name's model under a new one. */}}
{{- $file := printf "/models/%s.json" .Values.serve.modelName }}
{{ include "fedxai.config" (list . "serve" $config) }}
---
# Each pod keeps the model on a volume, so it serves even if it starts while the aggregator is down.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "fedxai.metadata" (list . "serve" "serve") | nindent 2 }}
spec:
  replicas: {{ .Values.serve.replicas }}
  serviceName: {{ .Release.Name }}-metrics
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
    - {{ include "fedxai.claim" (list . "models" .Values.serve.storage) | nindent 6 | trim }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- include "fedxai.podMetadata" (list $root $selector (dict "checksum/config" (toJson $config | sha256sum))) | nindent 6 }}
    spec:
      {{- include "fedxai.pod" (list $root "") | nindent 6 }}
      containers:
        # It answers strangers, so it holds no key.
        - name: serve
          args: [serve, {{ $file }}, --host=0.0.0.0, --port=8080]
          {{- include "fedxai.container" (list $root .Values.serve.resources (dict "name" "OMP_NUM_THREADS" "value" "1")) | nindent 10 }}
          {{- include "fedxai.probes" "http" | nindent 10 }}
          ports: [{name: http, containerPort: 8080}]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
        - name: follow
          args: [kube, follow, {{ $file }}, --as={{ .Values.serve.modelName }}]
          {{- include "fedxai.container" (list $root nil) | nindent 10 }}
          volumeMounts:
            - {name: party, mountPath: /etc/fedxai, readOnly: true}
            - {name: models, mountPath: /models}
            {{- include "fedxai.items" $root.Values.pods.volumeMounts | indent 12 }}
      volumes:
        {{- include "fedxai.partyVolume" (list . "serve") | nindent 8 }}
        {{- include "fedxai.items" $root.Values.pods.volumes | indent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedxai.metadata" (list . "serve" "serve") | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: http, port: 8080, targetPort: http}]
{{- end }}
