{{/*
The aggregator or a client, with its backups. It takes root, role, key, config and settings (its
part of the values). `volume` is mounted at /data. With `replicas`, the state is in a database.
Otherwise there is at most one pod at a time, on a volume that outlives an uninstall.
*/}}
{{- define "fedxai.party" -}}
{{- $root := dict }}
{{- include "fedxai.overriding" (list .root .settings $root) }}
{{- $config := merge (dict "monitor" "0.0.0.0:9090") .config }}
{{- if not .replicas }}{{ $_ := set $config "state" "/var/lib/fedxai/state" }}{{ end }}
{{- $selector := merge (dict "fedxai.io/party" .key) (include "fedxai.labels" (list $root .role) | fromYaml) }}
{{- $beside := dict "labelSelector" (dict "matchLabels" $selector) "topologyKey" "kubernetes.io/hostname" }}
{{- $mounts := list (dict "name" "tmp" "mountPath" "/tmp") }}
{{- $volumes := list (dict "name" "tmp" "emptyDir" dict) }}
{{- $data := dict "name" "data" "mountPath" "/data" "readOnly" true }}
{{- if .replicas }}
  {{- $mounts = append $mounts $data }}
  {{- $volumes = append $volumes (merge (dict "name" "data") .volume) }}
{{- else }}
  {{- $mounts = append $mounts (dict "name" "state" "mountPath" "/var/lib/fedxai") }}
{{- end }}
{{- include "fedxai.config" (list $root .key $config) }}
{{- if .settings.backup.schedule }}
---
{{ include "fedxai.backup" (dict "party" . "beside" $beside "mounts" $mounts "volumes" $volumes) }}
{{- end }}
{{- if and .volume (not .replicas) }}
  {{- $mounts = append $mounts $data }}
  {{- $volumes = append $volumes (merge (dict "name" "data") .volume) }}
{{- end }}
{{- if and .replicas (not $root.Values.pods.affinity) }}
  {{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $beside)) }}
  {{- $_ := set $root.Values.pods "affinity" (dict "podAntiAffinity" $apart) }}
{{- end }}
---
apiVersion: apps/v1
kind: {{ if .replicas }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  {{- include "fedxai.metadata" (list $root .role .key) | nindent 2 }}
spec:
  {{- if .replicas }}
  replicas: {{ .replicas }}
  {{- else }}
  serviceName: {{ $root.Release.Name }}-metrics
  # Otherwise a pod that is not ready would block the very upgrade that mends it.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - {{ include "fedxai.claim" (list $root "state" .settings.storage) | nindent 6 | trim }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- /* A client takes up a new policy while it runs. */}}
      {{- include "fedxai.podMetadata" (list $root $selector (dict "checksum/config" (omit $config "policy" | toJson | sha256sum))) | nindent 6 }}
    spec:
      {{- include "fedxai.pod" (list $root .key) | nindent 6 }}
      containers:
        - name: {{ .role }}
          args: [{{ .role }}]
          {{- /* Left alone, BLAS starts a thread for each of the node's cores. */}}
          {{- $threads := dict "name" "OMP_NUM_THREADS" "valueFrom" (dict "resourceFieldRef" (dict "resource" "requests.cpu" "divisor" "1")) }}
          {{- $address := dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP")) }}
          {{- include "fedxai.container" (list $root .settings.resources $threads $address) | nindent 10 }}
          {{- include "fedxai.probes" "metrics" | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 9090}
            {{- if eq .role "aggregator" }}
            - {name: grpc, containerPort: 8443}
            {{- end }}
          volumeMounts:
            - {name: party, mountPath: /etc/fedxai, readOnly: true}
            {{- include "fedxai.items" (concat $mounts $root.Values.pods.volumeMounts) | indent 12 }}
      volumes:
        {{- include "fedxai.partyVolume" (list $root .key) | nindent 8 }}
        {{- include "fedxai.items" (concat $volumes $root.Values.pods.volumes) | indent 8 }}
{{- end }}

{{/* A party's CronJob. It holds no key, and runs on the node that has the party's volume. */}}
{{- define "fedxai.backup" -}}
{{- $root := dict }}
{{- include "fedxai.overriding" (list .party.root .party.settings $root) }}
{{- $name := print $root.Release.Name "-" .party.key }}
{{- $backup := .party.settings.backup }}
{{- if not $backup.claim }}{{ fail (printf "the backups of %s need backup.claim" .party.key) }}{{ end }}
{{- if gt (len $name) 45 }}{{ fail (printf "%s-backup is over the 52 characters that a CronJob's name may have" $name) }}{{ end }}
{{- $volumes := append .volumes (dict "name" "backups" "persistentVolumeClaim" (dict "claimName" $backup.claim)) }}
{{- if not .party.replicas }}
  {{- $volumes = append $volumes (dict "name" "state" "persistentVolumeClaim" (dict "claimName" (printf "state-%s-0" $name))) }}
  {{- $_ := set $root.Values.pods "affinity" (dict "podAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list .beside))) }}
{{- end }}
{{- $labels := merge (dict "fedxai.io/backup-of" .party.key) (include "fedxai.labels" (list $root "backup") | fromYaml) -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "fedxai.metadata" (list $root "backup" (print .party.key "-backup")) | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  concurrencyPolicy: Replace
  # A finished pod would keep its claims from being deleted.
  successfulJobsHistoryLimit: 0
  jobTemplate:
    spec:
      template:
        metadata:
          {{- include "fedxai.podMetadata" (list $root $labels dict) | nindent 10 }}
        spec:
          {{- include "fedxai.pod" (list $root "") | nindent 10 }}
          restartPolicy: OnFailure
          containers:
            - name: backup
              args: [backup, /backups/{{ $name }}, --keep={{ $backup.keep }}]
              {{- include "fedxai.container" (list $root nil) | nindent 14 }}
              volumeMounts:
                - {name: party, mountPath: /etc/fedxai, readOnly: true}
                - {name: backups, mountPath: /backups}
                {{- include "fedxai.items" (concat .mounts $root.Values.pods.volumeMounts) | indent 16 }}
          volumes:
            - {name: party, configMap: {name: {{ $name }}}}
            {{- include "fedxai.items" (concat $volumes $root.Values.pods.volumes) | indent 12 }}
{{- end }}
