-- Pause a schedule, or resume it. One that is already so is left as it is.
-- ARGV[2..] key, the revision that was read, the new one, and the next tick or '' to pause, the act
-- Returns   'ok' | 'stale'
-- @include audit/acts
local key, tick = ARGV[2], ARGV[5]
local rev, paused = unpack(redis.call('HMGET', key, 'rev', 'paused'))
if rev ~= ARGV[3] then return 'stale' end
if (tick == '') == (not paused) then note_act(ARGV[6]) end
if tick == '' then
  redis.call('HSET', key, 'v', FORMAT, 'rev', ARGV[4], 'paused', 1)
  redis.call('ZREM', keys.due_schedules, key)
elseif paused then
  redis.call('HSET', key, 'v', FORMAT, 'rev', ARGV[4], 'next', tick)
  redis.call('HDEL', key, 'paused')
  redis.call('ZADD', keys.due_schedules, tick, key)
end
return 'ok'
