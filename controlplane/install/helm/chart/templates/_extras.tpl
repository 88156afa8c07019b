{{- /* Takes a map. Prints it as JSON with each value as text, since `--set` makes numbers and booleans of some. */}}
{{- define "pilothouse.texts" }}
  {{- $texts := dict }}
  {{- range $name, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $_ := set $texts $name (ternary $value (toJson $value) (kindIs "string" $value)) }}
    {{- end }}
  {{- end }}
  {{- toJson $texts }}
{{- end }}

{{- /* Takes metadata, labels and annotations. Adds those to it. Our own labels win, because selectors need them. */}}
{{- define "pilothouse.metadata" }}
  {{- $metadata := first . }}
  {{- with include "pilothouse.texts" (index . 1) | fromJson }}
    {{- $_ := set $metadata "labels" (mergeOverwrite . ($metadata.labels | default dict)) }}
  {{- end }}
  {{- with include "pilothouse.texts" (index . 2) | fromJson }}
    {{- $_ := set $metadata "annotations" (mergeOverwrite ($metadata.annotations | default dict) .) }}
  {{- end }}
{{- end }}

{{- /* Takes a pod's spec, one of its containers, and values with extraEnv and the like. Adds those. */}}
{{- define "pilothouse.extras" }}
  {{- $pod := first . }}
  {{- $container := index . 1 }}
  {{- $extras := last . }}
  {{- range $extra := $extras.extraEnv }}
    {{- $env := list }}
    {{- range $container.env }}
      {{- if ne .name $extra.name }}
        {{- $env = append $env . }}
      {{- end }}
    {{- end }}
    {{- $text := include "pilothouse.texts" (pick $extra "value") | fromJson }}
    {{- $_ := set $container "env" (append $env (mergeOverwrite (omit $extra "value") $text)) }}
  {{- end }}
  {{- with $extras.extraEnvFrom }}
    {{- $_ := set $container "envFrom" (concat ($container.envFrom | default list) .) }}
  {{- end }}
  {{- $_ := set $container "volumeMounts" (concat $container.volumeMounts ($extras.extraVolumeMounts | default list)) }}
  {{- $_ := set $pod "volumes" (concat $pod.volumes ($extras.extraVolumes | default list) | uniq) }}
{{- end }}
