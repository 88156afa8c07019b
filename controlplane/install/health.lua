-- Argo CD sets `obj`, and by default offers no string library. `pauses` and `under_way` come from the descriptors.
local status = obj.status or {}
local conditions = {}
for _, each in ipairs(status.conditions or {}) do
  conditions[each.type] = each
end

local function health(name, condition, otherwise)
  condition = condition or {}
  return {status = name, message = condition.message or condition.reason or otherwise or ""}
end

local function is(name, value)
  return conditions[name] ~= nil and conditions[name].status == value
end

for annotation, value in pairs(pauses) do
  if (obj.metadata.annotations or {})[annotation] == value then
    return health("Suspended", nil, "Paused by the annotation " .. annotation)
  end
end

if obj.kind == "ControlPlane" then
  local state = (obj.spec or {}).managementState or "Managed"
  if state ~= "Managed" then
    return health("Suspended", nil, "spec.managementState is " .. state)
  elseif is("Degraded", "True") then
    return health("Degraded", conditions.Degraded)
  elseif is("Available", "False") then
    return health("Degraded", conditions.Available)
  elseif is("Progressing", "True") then
    return health("Progressing", conditions.Progressing)
  end
  return health(is("Available", "True") and "Healthy" or "Progressing", conditions.Available)
end

local ready = conditions.Ready
local observed = status.observedGeneration or (ready or {}).observedGeneration or obj.metadata.generation
if ready == nil or observed ~= obj.metadata.generation then
  return health("Progressing", nil, "The controller has not reported on this spec yet")
elseif ready.status == "True" then
  return health("Healthy", ready)
elseif ready.status == "False" and not under_way[ready.reason or ""] then
  return health("Degraded", ready)
end
return health("Progressing", ready)
