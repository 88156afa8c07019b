{{- /* Takes the defaults and the values, and lays the second over the first. Null leaves a default as it is. */}}
{{- define "pilothouse.overlay" }}
  {{- $defaults := first . }}
  {{- range $name, $value := last . }}
    {{- if and (kindIs "map" $value) (kindIs "map" (get $defaults $name)) }}
      {{- include "pilothouse.overlay" (list (get $defaults $name) $value) }}
    {{- else if not (kindIs "invalid" $value) }}
      {{- $_ := set $defaults $name $value }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Adds to the state the enabled controllers, and the flags that make the processes choose the same ones. */}}
{{- define "pilothouse.select" }}
  {{- $enabled := list }}
  {{- $entries := .facts.turnedOff }}
  {{- $needsProject := false }}
  {{- range $name, $controller := .facts.controllers }}
    {{- $on := eq (toString (get $.Values.controllers $name)) "true" }}
    {{- if ne $on $controller.default }}
      {{- $entries = append $entries (ternary $name (printf "-%s" $name) $on) }}
    {{- end }}
    {{- range $controller.gates }}
      {{- $on = and $on (eq (toString (get $.Values.featureGates .)) "true") }}
    {{- end }}
    {{- if and $on (or (not $controller.needsCloud) (ne $.Values.cloudProvider "none")) }}
      {{- $enabled = append $enabled $name }}
      {{- $needsProject = or $needsProject $controller.needsProject }}
    {{- end }}
  {{- end }}
  {{- if and $needsProject (not .Values.project) }}
    {{- fail "set the value project to your Google Cloud project, or cloudProvider to none" }}
  {{- end }}

  {{- $flags := list (printf "--controllers=%s" (prepend $entries "*" | join ",")) }}
  {{- $flags = append $flags (printf "--cloud-provider=%s" .Values.cloudProvider) }}
  {{- $gates := list }}
  {{- range $name, $value := .Values.featureGates }}
    {{- $on := eq (toString $value) "true" }}
    {{- if ne $on (get $.facts.gates $name) }}
      {{- $gates = append $gates (printf "%s=%t" $name $on) }}
    {{- end }}
  {{- end }}
  {{- if $gates }}
    {{- $flags = append $flags (printf "--feature-gates=%s" (join "," $gates)) }}
  {{- end }}
  {{- $_ := set . "enabled" $enabled }}
  {{- $_ := set . "flags" $flags }}
{{- end }}

{{- /* Adds to the state every setting as text, with those that the values under sso stand for. */}}
{{- define "pilothouse.settings" }}
  {{- $settings := include "pilothouse.texts" .Values.settings | fromJson }}
  {{- $sso := .Values.sso }}
  {{- if $sso.issuerUrl }}
    {{- $_ := set $settings "PILOTHOUSE_OIDC_ISSUER_URL" $sso.issuerUrl }}
    {{- $_ := set $settings "PILOTHOUSE_OIDC_CLIENT_ID" (required "sso.issuerUrl needs sso.clientId" $sso.clientId | toJson | trimAll "\"") }}
    {{- if $sso.scopes }}
      {{- $_ := set $settings "PILOTHOUSE_OIDC_SCOPES" (join "," $sso.scopes) }}
    {{- end }}
    {{- range $name, $key := dict "CLIENT_SECRET" $sso.clientSecretKey "CA" $sso.caKey }}
      {{- if $key }}
        {{- $_ := set $settings (printf "PILOTHOUSE_OIDC_%s_FILE" $name) (printf "/etc/%s/%s" $.facts.ssoVolume $key) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $_ := set . "settings" $settings }}
{{- end }}

{{- /* Takes the state and an entry. Prints something if the entry is always needed, or by an enabled controller. */}}
{{- define "pilothouse.needed" }}
  {{- $state := first . }}
  {{- $entry := last . }}
  {{- if not $entry.when }}yes{{ end }}
  {{- range $entry.when }}
    {{- if has . $state.enabled }}yes{{ end }}
  {{- end }}
{{- end }}

{{- /* Takes the state and a list of entries. Prints the parts of those that are needed, as JSON. */}}
{{- define "pilothouse.parts" }}
  {{- $state := first . }}
  {{- $parts := list }}
  {{- range last . }}
    {{- if include "pilothouse.needed" (list $state .) }}
      {{- $parts = append $parts .part }}
    {{- end }}
  {{- end }}
  {{- toJson $parts }}
{{- end }}
