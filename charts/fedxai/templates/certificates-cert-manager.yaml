{{- if eq .Values.certificates.mode "cert-manager" }}
{{- range $key, $party := include "fedxai.parties" . | fromJson }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "fedxai.metadata" (list $ "certificates" $key) | nindent 2 }}
spec:
  secretName: {{ quote .secret }}
  issuerRef: {{ toJson $.Values.certificates.issuerRef }}
  duration: {{ mul $.Values.certificates.days 24 }}h0m0s
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  commonName: {{ quote .name }}
  uris: ["spiffe://{{ $.Values.federation }}/{{ .role }}/{{ .name }}"]
  {{- if eq .role "aggregator" }}
  {{- $names := dict }}
  {{- range include "fedxai.hosts" $ | fromJsonArray }}
    {{- $field := regexMatch "^[0-9.]+$|:" . | ternary "ipAddresses" "dnsNames" }}
    {{- $_ := set $names $field (append (get $names $field | default list) .) }}
  {{- end }}
  {{- toYaml $names | nindent 2 }}
  {{- end }}
  usages: [digital signature, server auth, client auth]
{{- end }}
{{- end }}
