# A client is ready only once it and the aggregator have each accepted the other's certificate.
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  namespace: {{ .Release.Namespace | quote }}
  {{- include "fedxai.podMetadata" (list . "test" (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded")) | nindent 2 }}
spec:
  {{- include "fedxai.pod" (list . "") | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "fedxai.container" (list . nil) | nindent 6 }}
      command:
        - python
        - -uc
        - |
          import sys, urllib3
          patient = urllib3.Retry(30, status_forcelist=[503], backoff_factor=0.5, backoff_max=4)
          for host in sys.argv[1:]:
              print("Waiting for", host)
              urllib3.request("GET", f"http://{host}:9090/readyz", retries=patient, timeout=5)
          print("All are ready.")
        {{- range $key, $party := include "fedxai.parties" . | fromJson }}
        {{- if and (eq .role "aggregator") $.Values.aggregator.database.secret }}
        - {{ $.Release.Name }}-replicas
        {{- else if has .role (list "aggregator" "client") }}
        - {{ $.Release.Name }}-{{ $key }}-0.{{ $.Release.Name }}-metrics
        {{- end }}
        {{- end }}
