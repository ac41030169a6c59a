-- Take the lease of a step, and read what doing it needs. Safe to repeat with the same token.
-- ARGV[2..] step id, token, lease in ms, and the lane and time with which its message was sent
-- Returns   {now, rev, state, headers, input, result, the transcript's first slice, 1 if it has more}
--           | 'newer' | nil for a duplicate
-- @include queue/steps
-- @include runs/branches
-- @include runs/slices
local id, token = ARGV[2], ARGV[3]
local run, step = split(id)
local key = keys.run(run)

-- How far the lane has been served, which is how the dispatcher tells lost steps from a backlog.
redis.call('ZADD', keys.lanes, 'GT', ARGV[6], ARGV[5])

local is_model = string.find(step, '^[ms]%d') ~= nil
local owner = (is_model or step == FINISH_STEP) and '' or step
local rev_field, state_field = state_fields(key, step)
local format, record, holder, rev, state, headers, input, result = unpack(redis.call('HMGET', key,
  'v', 'step:' .. step, 'lease:' .. step, rev_field, state_field, 'headers',
  'input:' .. ((is_model and step ~= FIRST_STEP) and '-' or owner), 'result:' .. step))
if not record then return nil end
if is_newer(format) then return 'newer' end
if holder ~= token then
  if redis.call('ZREM', keys.lane(lane_of(record)), id) == 0 then return nil end
  redis.call('HSET', key, 'lease:' .. step, token)
  redis.call('ZADD', keys.leases, now + ARGV[4], id)
end
local transcript, more = {}, false
if is_model then transcript, more = read_slice(keys.transcript(run), 0) end
return {now, rev, state, headers, input, result, transcript, more and 1 or 0}
