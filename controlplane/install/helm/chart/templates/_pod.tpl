{{- /* Takes the state and a pod's spec, and lays the values over that spec. */}}
{{- define "pilothouse.pod" }}
  {{- $state := first . }}
  {{- $pod := last . }}
  {{- $values := $state.Values }}
  {{- range list "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
    {{- if get $values . }}
      {{- $_ := set $pod . (get $values .) }}
    {{- end }}
  {{- end }}
  {{- with include "pilothouse.texts" $values.nodeSelector | fromJson }}
    {{- $_ := set $pod "nodeSelector" . }}
  {{- end }}
  {{- range concat $values.imagePullSecrets (($values.global | default dict).imagePullSecrets | default list) }}
    {{- $secret := ternary (dict "name" .) . (kindIs "string" .) }}
    {{- $_ := set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) $secret | uniq) }}
  {{- end }}

  {{- $image := required "set the value image to an image built from the Dockerfile" $values.image }}
  {{- $pullPolicy := $values.imagePullPolicy }}
  {{- if kindIs "map" $image }}
    {{- $parts := include "pilothouse.texts" $image | fromJson }}
    {{- $name := list $parts.registry (required "set the value image.repository" $parts.repository) | compact | join "/" }}
    {{- $image = list (list $name $parts.tag | compact | join ":") $parts.digest | compact | join "@" }}
    {{- $pullPolicy = $parts.pullPolicy | default $pullPolicy }}
  {{- end }}

  {{- range $container := $pod.containers }}
    {{- $_ := set $container "image" $image }}
    {{- if $pullPolicy }}
      {{- $_ := set $container "imagePullPolicy" $pullPolicy }}
    {{- end }}

    {{- $args := list }}
    {{- range $container.args }}
      {{- $args = concat $args (ternary $state.flags (list .) (eq . "SELECTION-FLAGS")) }}
    {{- end }}
    {{- $_ := set $container "args" $args }}

    {{- $env := list }}
    {{- range $container.env }}
      {{- if ne .name "GOOGLE_CLOUD_PROJECT" }}
        {{- $env = append $env . }}
      {{- else if $values.project }}
        {{- $env = append $env (dict "name" .name "value" $values.project) }}
      {{- end }}
    {{- end }}
    {{- range $name, $value := $state.settings }}
      {{- /* The kubelet would expand $(NAME). */}}
      {{- $env = append $env (dict "name" $name "value" (replace "$" "$$" $value)) }}
    {{- end }}
    {{- $_ := set $container "env" $env }}

    {{- range get $state.facts.growth $container.name | default list }}
      {{- $more := addf (mulf (get $state.settings .setting | default 0) .slope) .offset | ceil | int | max 0 }}
      {{- $limits := $container.resources.limits }}
      {{- if eq .what "memory" }}
        {{- $_ := set $limits "memory" (printf "%dMi" (add (trimSuffix "Mi" $limits.memory) $more)) }}
      {{- else }}
        {{- $_ := set $pod "terminationGracePeriodSeconds" (add $pod.terminationGracePeriodSeconds $more) }}
      {{- end }}
    {{- end }}
    {{- include "pilothouse.overlay" (list $container.resources (get $values.resources $container.name | default dict)) }}

    {{- if and (eq $container.name "web") (get $state.settings "PILOTHOUSE_OIDC_ISSUER_URL") }}
      {{- $volume := $state.facts.ssoVolume }}
      {{- $mount := dict "name" $volume "mountPath" (printf "/etc/%s" $volume) "readOnly" true }}
      {{- $secret := dict "secretName" $values.sso.secretName "optional" true }}
      {{- $_ := set $container "volumeMounts" (append $container.volumeMounts $mount) }}
      {{- $_ := set $pod "volumes" (append $pod.volumes (dict "name" $volume "secret" $secret)) }}
    {{- end }}
    {{- include "pilothouse.extras" (list $pod $container $values) }}
    {{- include "pilothouse.extras" (list $pod $container (get $values.containers $container.name | default dict)) }}
  {{- end }}
{{- end }}
