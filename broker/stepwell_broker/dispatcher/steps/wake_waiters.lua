-- Wake the steps for which time alone has made room, and forget the waitlists that are empty.
-- A tenant's key is among them when its entry has changed, which may have made room.
-- Returns   {now, 1 if there may be more}
-- @include admission/money/accounts
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
-- @include dispatcher/due
local LOOK_AGAIN_AFTER = 500

-- Every worker takes model steps, so while one is unclaimed another would fare no better.
local function awaits_a_worker(id)
  local record = string.find(id, ':m') and record_of(id)
  local queue = record and lane_of(record)
  return queue and (redis.call('ZSCORE', keys.lane(queue), id) or redis.call('ZSCORE', keys.backlog(queue), id))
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

-- It returns how many places it has looked at.
local function look_at(waitlist)
  local places = free_stale_places(waitlist)
  wake(waitlist)
  if redis.call('EXISTS', keys.waiters(waitlist), keys.woken(waitlist)) > 0 then
    local rest = count_woken(waitlist) == 0 and rests_until[kind_of(waitlist)]
    local next_look = rest and rest(waitlist) or now + LOOK_AGAIN_AFTER
    redis.call('ZADD', keys.waitlists, whole(next_look), waitlist)
  else
    redis.call('ZREM', keys.waitlists, waitlist)
  end
  return places
end

local due, more = due_by(keys.waitlists, now)
local looked_at = 0
for _, waitlist in ipairs(due) do
  if looked_at + woken_here >= BATCH then return {now, 1} end
  if kind_of(waitlist) == 'tenant' then
    redis.call('ZREM', keys.waitlists, waitlist)
    looked_at = looked_at + fill_seats(string.match(waitlist, '[^:]+$'))
  else
    looked_at = looked_at + look_at(waitlist)
  end
end
if looked_at >= BATCH then more = 1 end
return {now, more}
