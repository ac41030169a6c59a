-- One round of the dispatcher. Any number of them may run it at once.
-- ARGV[2..] lease in ms, resend grace in ms, the time of this dispatcher's last round or 0
-- Returns   {now, sent, ids of signals to deliver, 1 if there is more to do, steps resent}
local lease, grace, my_last = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local BATCH, more, notes = 200, 0, ns .. 'dispatcher'

local function before(index, time)
  local ids = redis.call('ZRANGEBYSCORE', index, '-inf', time, 'LIMIT', 0, BATCH)
  if #ids == BATCH then more = 1 end
  return ids
end

-- While Redis was away nobody could renew, so give the holders one lease to come back.
local function reclaiming_is_paused()
  local last, resume = unpack(redis.call('HMGET', notes, 'swept', 'resume'))
  last, resume = tonumber(last) or now, tonumber(resume) or 0
  if now - last > lease / 3 then
    -- A new dispatcher can't tell an outage from a time with no workers, but a restart shows.
    local server = my_last == 0 and redis.pcall('INFO', 'server')
    local uptime = type(server) == 'string' and string.match(server, 'uptime_in_seconds:(%d+)')
    if my_last > 0 then
      resume = now + lease
    elseif uptime and (uptime + 1) * 1000 < now - last then
      resume = now + lease - uptime * 1000
    end
  end
  if now == last or now - last > lease / 10 then
    redis.call('HSET', notes, 'swept', whole(now), 'resume', whole(resume))
  end
  return now < resume
end

local function reclaim_leases()
  for _, id in ipairs(before(ns .. 'leases', now)) do
    local run, step = split(id)
    redis.call('ZREM', ns .. 'leases', id)
    if redis.call('HDEL', run_key(run), 'lease:' .. step) == 1 then
      moves.send(run, run, 'orphan-' .. step, cjson.encode({type = 'Orphaned', step = step}), now)
    end
  end
end

-- A step is lost if a later one was claimed or Celery's list is empty, and still is a grace later.
local function resend_lost(lane, served)
  local index, resent = ns .. 'lane:' .. lane, 0
  if redis.call('EXISTS', index) == 0 then return 0 end
  local mark, marked = split(redis.call('HGET', notes, lane) or '0:0')
  if now - marked < grace then return 0 end
  if redis.call('LLEN', ns .. 'celery:' .. lane) == 0 then served = now end
  local lost = before(index, '(' .. whole(math.min(tonumber(mark), served)))
  for _, id in ipairs(lost) do
    local run, step = split(id)
    redis.call('ZREM', index, id)
    if redis.call('EXISTS', run_key(run)) == 1 then
      local earlier = redis.call('HINCRBY', run_key(run), 'resent:' .. step, 1) - 1
      redis.call('ZADD', ns .. 'delayed', now + math.min(grace * (2 ^ earlier - 1), 30000), id)
      resent = resent + 1
    end
  end
  if #lost < BATCH then redis.call('HSET', notes, lane, whole(served) .. ':' .. whole(now)) end
  return resent
end

local function purge(root)
  local tree = redis.call('LRANGE', run_key(root) .. ':tree', 0, -1)
  tree[#tree + 1] = root
  for _, run in ipairs(tree) do
    local format, retired = unpack(redis.call('HMGET', run_key(run), 'v', 'retired'))
    if format and (is_newer(format) or not retired) then
      return redis.call('ZADD', ns .. 'retained', now + lease, root)
    end
  end
  for _, run in ipairs(tree) do
    local key = run_key(run)
    local agent, status, once = unpack(redis.call('HMGET', key, 'agent', 'status', 'once'))
    if agent then unindex_run(run, agent, status) end
    if once then redis.call('DEL', once) end
    redis.call('UNLINK', key, key .. ':messages', key .. ':events', key .. ':tree')
  end
  redis.call('ZREM', ns .. 'retained', root)
end

if not reclaiming_is_paused() then reclaim_leases() end

local resent, lanes = 0, redis.call('ZRANGE', ns .. 'lanes', 0, -1, 'WITHSCORES')
for i = 1, #lanes, 2 do resent = resent + resend_lost(lanes[i], tonumber(lanes[i + 1])) end

for _, id in ipairs(before(ns .. 'delayed', now)) do
  redis.call('ZREM', ns .. 'delayed', id)
  enqueue_stored(id)
end

for _, owner in ipairs(before(ns .. 'waitlists', now)) do
  if wake(owner) then
    redis.call('ZADD', ns .. 'waitlists', now + 500, owner)
  else
    redis.call('ZREM', ns .. 'waitlists', owner)
  end
end

for _, root in ipairs(before(ns .. 'retained', now)) do purge(root) end

for _, entry in ipairs(before(ns .. 'idle-sessions', now)) do
  local index, session = string.match(entry, '^(%S+) (%S+)$')
  if redis.call('EXISTS', session) == 0 then redis.call('ZREM', index, session) end
  redis.call('ZREM', ns .. 'idle-sessions', entry)
end

-- A signal stays in the index until it is committed. Putting it off keeps other dispatchers away.
local signals = {}
for _, id in ipairs(before(ns .. 'timers', now)) do
  local run, name = split(id)
  if redis.call('HEXISTS', run_key(run), 'signal:' .. name) == 1 then
    redis.call('ZADD', ns .. 'timers', now + grace, id)
    signals[#signals + 1] = id
  else
    redis.call('ZREM', ns .. 'timers', id)
  end
end
return {now, sent, signals, more, resent}
