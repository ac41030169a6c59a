-- Give a notification to the oldest wait on its topic, or keep it. Safe to repeat.
-- ARGV[2..] the topic's key, the receipt's key, for how many ms to keep that, a digest of the data,
--           this notification's id, its data, its ttl in ms, the most that a topic keeps, and in
--           how many ms the dispatcher is to deliver it if the caller doesn't
-- Returns   {'delivered', run, the signal's name} | {'kept'} | {'repeated', run or '', its id}
--           | {'conflict'} | {'full'} | {'again'} | {'no memory'} | {'no info'}
-- @include commit/topics
-- @include redis/health/memory
local topic, receipt, digest, id, data, ttl = ARGV[2], ARGV[3], ARGV[5], ARGV[6], ARGV[7], ARGV[8]
local EXPIRED_AT_ONCE = 1000

local known = redis.call('GET', receipt)
if known then
  local its_digest, its_id, run = string.match(known, '^(%S+) (%S+) (%S*)$')
  return its_digest == digest and {'repeated', run, its_id} or {'conflict'}
end

local function note(run)
  redis.call('SET', receipt, digest .. ' ' .. id .. ' ' .. run, 'PX', ARGV[4])
end

local function is_full(kept)
  local most = tonumber(ARGV[9])
  if redis.call('LLEN', kept) < most then return false end
  for _, one in ipairs(redis.call('LRANGE', kept, 0, -1)) do
    if redis.call('EXISTS', keys.notification(one)) == 0 then redis.call('LREM', kept, 1, one) end
  end
  return redis.call('LLEN', kept) >= most
end

local function keep()
  local kept = keys.kept_notifications(topic)
  if is_full(kept) then return {'full'} end
  local refusal = lacks_room(#data)
  if refusal then return refusal end
  redis.call('SET', keys.notification(id), whole(now) .. ':' .. data, 'PX', ttl)
  redis.call('PEXPIRE', kept, ttl, redis.call('RPUSH', kept, id) == 1 and 'NX' or 'GT')
  note('')
  return {'kept'}
end

-- A wait whose time is up gets nothing, even if no dispatcher has ended it yet.
for _ = 1, EXPIRED_AT_ONCE do
  local waiter = redis.call('ZRANGE', topic, 0, 0)[1]
  if not waiter then return keep() end
  redis.call('ZREM', topic, waiter)
  if tonumber(string.match(waiter, '%d+$')) > now then
    local run, signal = hand_over(waiter, data, now + ARGV[10])
    note(run)
    return {'delivered', run, signal}
  end
end
return {'again'}
