-- Take the lease of a step, and read what doing it needs. Safe to repeat with the same token.
-- ARGV[2..] step id, token, lease in ms, and the lane and time with which its message was sent
-- Returns   {now, rev, state, headers, input, result, transcript} | 'newer' | nil for a duplicate
local id, token = ARGV[2], ARGV[3]
local run, step = split(id)
local key = run_key(run)

-- How far the lane has been served, which is how the sweep tells lost steps from a backlog.
redis.call('ZADD', ns .. 'lanes', 'GT', ARGV[6], ARGV[5])

local is_model = string.sub(step, 1, 1) == 'm'
local owner = (is_model or step == 'finish') and '' or step
local format, record, holder, rev, state, headers, input, result = unpack(redis.call('HMGET', key,
  'v', 'step:' .. step, 'lease:' .. step, 'rev', 'state', 'headers',
  'input:' .. ((is_model and step ~= 'm1') and '-' or owner), 'result:' .. step))
if not record then return nil end
if is_newer(format) then return 'newer' end
if holder ~= token then
  if redis.call('ZREM', ns .. 'lane:' .. lane_of(record), id) == 0 then return nil end
  redis.call('HSET', key, 'lease:' .. step, token)
  redis.call('ZADD', ns .. 'leases', now + ARGV[4], id)
end
local transcript = is_model and redis.call('LRANGE', key .. ':messages', 0, -1) or {}
return {now, rev, state, headers, input, result, transcript}
