-- A job takes a batch at a time, so that other clients never wait long behind it.
local BATCH = 200
local LANES_AT_ONCE = 200

-- It returns the members that are due by `time`, and 1 if there may be more.
local function due_by(index, time, most)
  most = most or BATCH
  local members = redis.call('ZRANGEBYSCORE', index, '-inf', time, 'LIMIT', 0, most)
  return members, #members == most and 1 or 0
end
