-- Take the leases of steps, and read what doing each needs. Safe to repeat with the same tokens.
-- ARGV[2..] for each: step id, token, lease in ms, the lane and time with which its message was
--           sent, and the revision of which the worker has the transcript, or ''
-- Returns   for each: {now, what `read_claim` gives} | 'newer' | 'later' | {'failed', error}
--           | nil for a duplicate
-- @include leases/holding
-- @include queue/steps
-- @include redis/groups
local replies, served = {}, {}

local function claim(id, token, lease, lane, sent_at, known)
  if has_read_enough() then return 'later' end
  served[lane] = math.max(served[lane] or 0, sent_at)
  local run, step = split(id)
  local key = keys.run(run)
  local format, record, holder = read_fields(key, {'v', 'step:' .. step, 'lease:' .. step},
    function() return claim_fields(key, step) end)
  if not record then return false end
  if is_newer(format) then return 'newer' end
  if holder ~= token then
    if redis.call('ZREM', keys.lane(lane_of(record)), id) == 0 then return false end
    take_lease(id, token, lease)
  end
  return {now, read_claim(id, known)}
end

for at = 2, #ARGV, 6 do replies[#replies + 1] = by_itself(claim, unpack(ARGV, at, at + 5)) end
-- How far each lane has been served, which is how the dispatcher tells lost steps from a backlog.
for lane, sent_at in pairs(served) do redis.call('ZADD', keys.lanes, 'GT', whole(sent_at), lane) end
return replies
