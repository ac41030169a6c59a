-- The last tenth of Redis's memory is kept for the runs that were already accepted.
local function lacks_room(bytes)
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) ~= 'string' then return {'no info'} end
  local most = tonumber(string.match(memory, '\nmaxmemory:(%d+)')) or 0
  local used = tonumber(string.match(memory, 'used_memory:(%d+)')) or 0
  if most > 0 and used + bytes > most * 0.9 then return {'no memory'} end
end
