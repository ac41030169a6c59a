-- From ARGV[from] on, each change has an index, the SHA-1 of the message there, and the message to
-- put there or '' to remove it. It returns false, and changes nothing, if one is no longer there.
local function change_messages(list, from)
  for i = from, #ARGV, 3 do
    local found = redis.call('LINDEX', list, ARGV[i])
    if not found or redis.sha1hex(found) ~= ARGV[i + 1] then return false end
  end
  local removed = 0
  for i = from, #ARGV, 3 do
    redis.call('LSET', list, ARGV[i], ARGV[i + 2])
    if ARGV[i + 2] == '' then removed = removed + 1 end
  end
  if removed > 0 then redis.call('LREM', list, -removed, '') end
  return true
end
