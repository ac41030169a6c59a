-- A job takes a batch at a time, so that other clients never wait long behind it.
local BATCH = 200

-- It returns the members that are due by `time`, and 1 if there may be more.
local function due_by(index, time)
  local members = redis.call('ZRANGEBYSCORE', index, '-inf', time, 'LIMIT', 0, BATCH)
  return members, #members == BATCH and 1 or 0
end
