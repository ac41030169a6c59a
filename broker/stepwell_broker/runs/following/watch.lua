-- For each reader, say that its run has something to read, or else have the inbox told when it has.
-- Safe to repeat.
-- ARGV[2]   the inbox's key
-- ARGV[3..] for each reader: its run, and the number of its last event, or '' for the outcome alone
-- Returns   for each: 'ready' | 'watched' | 'older'; or nil if there is no such inbox
-- @include runs/records
local inbox, verdicts = ARGV[2], {}
if redis.call('EXISTS', inbox) == 0 then return false end

local function watch(run, after)
  local format, status = unpack(redis.call('HMGET', keys.run(run), 'v', 'status'))
  if not is_live(status) or (after and redis.call('XLEN', keys.events(run)) > after) then
    return 'ready'
  end
  local watchers = keys.watchers(run)
  -- A run may wait for days, while processes come and go.
  for _, other in ipairs(redis.call('HKEYS', watchers)) do
    if redis.call('EXISTS', other) == 0 then redis.call('HDEL', watchers, other) end
  end
  redis.call(after and 'HSET' or 'HSETNX', watchers, inbox, after and 'event' or 'outcome')
  return format == '1' and 'older' or 'watched'
end

for i = 3, #ARGV, 2 do verdicts[#verdicts + 1] = watch(ARGV[i], tonumber(ARGV[i + 1])) end
return verdicts
