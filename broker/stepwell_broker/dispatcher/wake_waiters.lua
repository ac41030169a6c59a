-- Wake the steps for which time alone has made room, and forget the waitlists that are empty.
-- Returns   {now, sent, 1 if there may be more}
-- @include admission/money/accounts
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
-- @include dispatcher/batches
local LOOK_AGAIN_AFTER = 500

-- Every worker takes model steps, so while one is unclaimed another would fare no better.
local function awaits_a_worker(id)
  local run, step = split(id)
  local record = string.sub(step, 1, 1) == 'm' and redis.call('HGET', keys.run(run), 'step:' .. step)
  return record and redis.call('ZSCORE', keys.lane(lane_of(record)), id)
end

-- A slow guard, or a queue with no worker, must not keep the room from others.
local function free_stale_places(waitlist)
  local places = redis.call('HGETALL', keys.woken(waitlist))
  for i = 1, #places, 2 do
    local id, kept_until, score = places[i], split(places[i + 1])
    if tonumber(kept_until) <= now then
      if awaits_a_worker(id) then
        keep_place(waitlist, id, score)
      else
        redis.call('HDEL', keys.woken(waitlist), id)
      end
    end
  end
  return #places / 2
end

local due, more = due_by(keys.waitlists, now)
local looked_at = 0
for _, waitlist in ipairs(due) do
  if looked_at + woken_here >= BATCH then return {now, sent, 1} end
  looked_at = looked_at + free_stale_places(waitlist)
  wake(waitlist)
  if redis.call('EXISTS', keys.waiters(waitlist), keys.woken(waitlist)) > 0 then
    local rest = count_woken(waitlist) == 0 and rests_until[kind_of(waitlist)]
    local next_look = rest and rest(waitlist) or now + LOOK_AGAIN_AFTER
    redis.call('ZADD', keys.waitlists, whole(next_look), waitlist)
  else
    redis.call('ZREM', keys.waitlists, waitlist)
  end
end
return {now, sent, more}
