{{- range .Values.clients }}
{{- $key := print "client-" .name }}
{{- $anchor := printf "%s-anchor-%s" $.Release.Name .name }}
{{- $client := mergeOverwrite (deepCopy $.Values.clientDefaults) . }}
{{- $data := pick .data "sample" "catalogue" }}
{{- $volume := dict }}
{{- if not (or .data.sample .data.catalogue) }}
  {{- fail (printf "the client %s needs data.catalogue, which says what is on offer. Draft one with `fedxai data check FILE --catalogue-out catalogue.yaml --person-column COLUMN`, read it, and give its contents, or its name beside the file" .name) }}
{{- end }}
{{- if kindIs "string" .data.catalogue }}
  {{- if not .data.file }}{{ fail (printf "the client %s has no volume of files: give data.catalogue the catalogue's contents" .name) }}{{ end }}
  {{- $_ := set $data "catalogue" (print "/data/" .data.catalogue) }}
{{- end }}
{{- with .data.file }}{{ $_ := set $data "file" (print "/data/" .) }}{{ end }}
{{- with .data.claim }}{{ $volume = dict "persistentVolumeClaim" (dict "claimName" . "readOnly" true) }}{{ end }}
{{- with .data.secret }}{{ $volume = dict "secret" (dict "secretName" . "defaultMode" 0440) }}{{ end }}
{{- with .data.database }}
  {{- $_ := set $data "database" (omit . "password") }}
  {{- with .password }}
    {{- $volume = include "fedxai.secretFile" (list .secret (.key | default "password") "password") | fromJson }}
    {{- $_ := set $data.database "passwordFile" "/data/password" }}
  {{- end }}
{{- end }}
{{- $config := merge (dict "data" $data "anchor" (dict "configMap" $anchor) "policy" ($client.policy | default dict)) (include "fedxai.dialling" $ | fromYaml) }}
---
{{ include "fedxai.party" (dict "root" $ "role" "client" "key" $key "config" $config "settings" $client "volume" $volume) }}
---
{{ include "fedxai.account" (list $ "client" $key (include "fedxai.ownObjects" (list "configmaps" (list $anchor)) | fromYamlArray)) }}
{{- end }}
