-- Return the key of the tenant that the thing with this key belongs to, or nil.
local function tenant_owning(key)
  local _, last = string.find(key, '^tenant:[^:]+', #prefix + 1)
  return last and string.sub(key, 1, last)
end
