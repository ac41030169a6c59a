-- Steps that wait for money, for a permit or for a breaker to close.
-- A woken step has a place kept for it until it starts or gives up, so room for one wakes one.
-- It still has to pass its checks. The dispatcher makes up for whoever is not woken here.
-- @include queue/steps
local MOST_WOKEN = 200
local PLACE_KEPT_FOR = 1000

-- By the kind that a waitlist's key names. Given the key and the most that may be woken, it returns
-- the waiters for which there is room beside the places that are kept.
local admit = {}
-- Likewise. It returns the time before which no look at the waitlist can wake anybody, if it knows.
local rests_until = {}

local function kind_of(waitlist)
  return string.match(waitlist, '^budget:.*:(spent)$', #prefix + 1)
    or string.match(waitlist, '^%a+', #prefix + 1)
end

local function count_woken(waitlist) return redis.call('HLEN', keys.woken(waitlist)) end

-- Waiters that need no sum of money stand in a line. It returns the next, up to the first that
-- `fits` refuses. Those of format 1 are in no line, and have scores below any time.
local function waiters_in_turn(waitlist, count, fits)
  if count <= 0 then return {} end
  local ids = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', keys.waiters(waitlist), '-inf', 1e12, 'LIMIT', 0, count)) do
    if fits and not fits(id) then return ids end
    ids[#ids + 1] = id
  end
  while #ids < count do
    local id = next_in_line(waitlist, fits)
    if not id then break end
    ids[#ids + 1] = id
  end
  return ids
end

-- Within a group they go in the order in which their root runs were submitted. So runs under way
-- finish first, and a step that was woken in vain is still first there.
local function join_waiters_line(waitlist, id)
  local record = record_of(id)
  local root = string.match(record, '^%S+ %S* ([^:]+)')
  join_line(waitlist, id, place_of(record), redis.call('HGET', keys.run(root), 'seq') or 0)
end

local function keep_place(waitlist, id, score)
  redis.call('HSET', keys.woken(waitlist), id, whole(now + PLACE_KEPT_FOR) .. ':' .. score)
end

-- One script wakes no more than MOST_WOKEN, however many waitlists it touches.
local woken_here = 0

local function wake(waitlist)
  local waiters = keys.waiters(waitlist)
  if redis.call('EXISTS', waiters) == 0 then return end
  local most = MOST_WOKEN - math.max(woken_here, count_woken(waitlist))
  if most <= 0 then return end
  for _, id in ipairs(admit[kind_of(waitlist)](waitlist, most)) do
    keep_place(waitlist, id, redis.call('ZSCORE', waiters, id))
    redis.call('ZREM', waiters, id)
    enqueue_stored(id)
    woken_here = woken_here + 1
  end
end

local function join_waitlist(waitlist, id, need)
  redis.call('ZADD', keys.waiters(waitlist), need == '0' and now or need, id)
  if need == '0' then join_waiters_line(waitlist, id) end
  redis.call('ZADD', keys.waitlists, rests_until[kind_of(waitlist)] and 'LT' or 'NX', now, waitlist)
  -- Room may have come since the step was refused.
  wake(waitlist)
end

-- If the step has not used its place, the next waiter gets it.
local function leave_waitlist(waitlist, id)
  if redis.call('ZREM', keys.waiters(waitlist), id) == 1 then
    leave_line(waitlist, id, place_of(record_of(id)))
  end
  if redis.call('HDEL', keys.woken(waitlist), id) == 1 then wake(waitlist) end
  -- Or it would stay listed, though empty, until its rest is over.
  if rests_until[kind_of(waitlist)] then redis.call('ZADD', keys.waitlists, 'XX', now, waitlist) end
end

function writes.use_place(run, step)
  local waitlist = redis.call('HGET', keys.run(run), 'parked:' .. step)
  if not waitlist then return end
  redis.call('HDEL', keys.run(run), 'parked:' .. step)
  leave_waitlist(waitlist, run .. ':' .. step)
end
