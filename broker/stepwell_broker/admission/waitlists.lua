-- Steps that wait for money, for a permit or for a breaker to close.
-- A woken step asks again, so waking too many is harmless. The dispatcher makes up for too few.
-- @include queue/steps
local WAKE_AT_ONCE = 200

-- By the first word of a waitlist's key: given the key, it returns the waiters that may go now.
local admit = {}

local function first_waiters(waitlist, count)
  return count > 0 and redis.call('ZRANGE', keys.waiters(waitlist), 0, count - 1) or {}
end

-- Waiters for a provider go in the order in which their root runs were submitted. So runs under
-- way finish first, and a step that was woken in vain keeps its place.
local function place_in_line(id)
  local run, step = split(id)
  local record = redis.call('HGET', keys.run(run), 'step:' .. step) or ''
  local root = string.match(record, '^%S+ %S* ([^:]+)') or run
  return redis.call('HGET', keys.run(root), 'seq') or 0
end

-- It returns whether anybody was waiting.
local function wake(waitlist)
  local waiters = keys.waiters(waitlist)
  if redis.call('EXISTS', waiters) == 0 then return false end
  for _, id in ipairs(admit[string.match(waitlist, '^%a+', #prefix + 1)](waitlist)) do
    redis.call('ZREM', waiters, id)
    enqueue_stored(id)
  end
  return true
end

local function join_waitlist(waitlist, id, need)
  redis.call('ZADD', keys.waiters(waitlist), need == '0' and place_in_line(id) or need, id)
  redis.call('ZADD', keys.waitlists, 'NX', now, waitlist)
  -- Room may have come since the step was refused.
  wake(waitlist)
end
