{{- /* Prints each object of install.json that an enabled controller needs, with the values laid over it. */}}
{{- $namespace := .Release.Namespace }}
{{- $text := .Files.Get "install.json" | replace "RELEASE-NAMESPACE" $namespace }}
{{- $values := ($text | fromJson).defaults }}
{{- include "pilothouse.overlay" (list $values (deepCopy .Values)) }}
{{- $facts := $text | replace "65123" (toString (int $values.webhookPort)) | fromJson }}
{{- $state := dict "Values" $values "facts" $facts }}
{{- include "pilothouse.select" $state }}
{{- include "pilothouse.settings" $state }}

{{- range $entry := $facts.objects }}
  {{- $object := $entry.document }}
  {{- $name := $object.metadata.name }}
  {{- $wanted := include "pilothouse.needed" (list $state $entry) }}
  {{- if and (hasKey $entry "sso") (eq $entry.sso (empty (get $state.settings "PILOTHOUSE_OIDC_ISSUER_URL"))) }}
    {{- $wanted = "" }}
  {{- end }}

  {{- if eq $object.kind "CustomResourceDefinition" }}
    {{- $found := lookup $object.apiVersion $object.kind "" $name }}
    {{- $theirs := and $found (ne (dig "metadata" "labels" "app.kubernetes.io/part-of" "" $found) "pilothouse") }}
    {{- if or $theirs (has $name $values.skipCrds) (has $object.spec.group $values.skipCrds) }}
      {{- $wanted = "" }}
    {{- end }}

  {{- else if eq $object.kind "HealthCheckPolicy" }}
    {{- $served := $.Capabilities.APIVersions.Has (printf "%s/%s" $object.apiVersion $object.kind) }}
    {{- if not (or $served (eq (toString $values.gkeGateway) "true")) }}
      {{- $wanted = "" }}
    {{- end }}

  {{- else if hasKey $entry "rules" }}
    {{- $_ := set $object "rules" (include "pilothouse.parts" (list $state $entry.rules) | fromJsonArray) }}

  {{- else if eq $name "pilothouse-alerts" }}
    {{- $rules := dict "groups" (include "pilothouse.parts" (list $state $facts.alerts) | fromJsonArray) }}
    {{- if eq $object.kind "ConfigMap" }}
      {{- $_ := set $object.data "alerts.yaml" (toYaml $rules) }}
    {{- else }}
      {{- $_ := set $object "spec" $rules }}
    {{- end }}

  {{- else if eq $object.kind "ServiceAccount" }}
    {{- $accounts := $values.googleServiceAccounts }}
    {{- $role := trimPrefix "pilothouse-" $name }}
    {{- $email := get $accounts $role | default $accounts.manager }}
    {{- if and $email (hasKey $accounts $role) }}
      {{- $_ := set $object.metadata "annotations" (dict "iam.gke.io/gcp-service-account" $email) }}
    {{- end }}

  {{- else if has $object.kind (list "Deployment" "Job") }}
    {{- include "pilothouse.pod" (list $state $object.spec.template.spec) }}
    {{- $metadata := $object.spec.template.metadata | default dict }}
    {{- include "pilothouse.metadata" (list $metadata $values.podLabels $values.podAnnotations) }}
    {{- include "pilothouse.metadata" (list $metadata $values.commonLabels dict) }}
    {{- $_ := set $object.spec.template "metadata" $metadata }}
  {{- end }}
  {{- include "pilothouse.metadata" (list $object.metadata $values.commonLabels $values.commonAnnotations) }}

  {{- if $wanted }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
