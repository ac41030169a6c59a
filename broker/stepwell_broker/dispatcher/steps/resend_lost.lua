-- Put the steps whose messages were lost among the delayed ones, for longer at each loss.
-- A step is lost if a later one was claimed or Celery's list is empty, and still is a grace later.
-- ARGV[2]   resend grace in ms
-- Returns   {how many will be sent again, how many of format 1 were enqueued anew}
-- @include dispatcher/due
-- @include queue/steps
local grace, resent, adopted = tonumber(ARGV[2]), 0, 0
local LONGEST_DELAY = 30000
local left = BATCH

local function check_lane(lane, served)
  local index = keys.lane(lane)
  if redis.call('EXISTS', index) == 0 then return end
  local mark, marked = split(redis.call('HGET', keys.resend_marks, lane) or '0:0')
  if now - marked < grace then return end
  if redis.call('LLEN', keys.celery_list(lane)) == 0 then served = now end
  local lost, more = due_by(index, '(' .. whole(math.min(tonumber(mark), served)), left)
  left = left - #lost
  for _, id in ipairs(lost) do
    local run, step = split(id)
    redis.call('ZREM', index, id)
    if redis.call('EXISTS', keys.run(run)) == 1 then
      local earlier = redis.call('HINCRBY', keys.run(run), 'resent:' .. step, 1) - 1
      redis.call('ZADD', keys.delayed, now + math.min(grace * (2 ^ earlier - 1), LONGEST_DELAY), id)
      resent = resent + 1
    end
  end
  if more == 0 then
    redis.call('HSET', keys.resend_marks, lane, whole(served) .. ':' .. whole(now))
  end
end

-- Format 1 gave new runs a lane and a list of their own, which no worker pops any more.
local function adopt(lane)
  redis.call('UNLINK', keys.celery_list(lane))
  local ids = due_by(keys.lane(lane), '+inf', left)
  left, adopted = left - #ids, adopted + #ids
  for _, id in ipairs(ids) do
    redis.call('ZREM', keys.lane(lane), id)
    enqueue_stored(id)
  end
  redis.call('HDEL', keys.resend_marks, lane)
  if left > 0 then redis.call('ZREM', keys.lanes, lane) end
end

-- With more lanes than one round looks at, each round goes on from the last.
local count, first = redis.call('ZCARD', keys.lanes), 0
if count > LANES_AT_ONCE then
  first = tonumber(redis.call('HGET', keys.dispatcher, 'next_lane')) or 0
  if first >= count then first = 0 end
  redis.call('HSET', keys.dispatcher, 'next_lane', first + LANES_AT_ONCE)
end
local lanes = redis.call('ZRANGE', keys.lanes, first, first + LANES_AT_ONCE - 1, 'WITHSCORES')
for i = 1, #lanes, 2 do
  if left > 0 then (string.find(lanes[i], ':') and adopt or check_lane)(lanes[i], tonumber(lanes[i + 1])) end
end
return {resent, adopted}
