-- Take back the leases that have run out, and tell their runs.
-- ARGV[2..] lease in ms, 1 in a dispatcher's first round
-- Returns   how many were taken back
-- @include dispatcher/due
-- @include runs/signals
local lease, is_first_round = tonumber(ARGV[2]), ARGV[3] == '1'

-- While Redis was away nobody could renew, so give the holders one lease to come back.
-- A gap in the dispatchers' heartbeat is what shows that it was away.
local function is_paused()
  local last, resume = unpack(redis.call('HMGET', keys.dispatcher, 'swept', 'resume'))
  last, resume = tonumber(last) or now, tonumber(resume) or 0
  if now - last > lease / 3 then
    -- A new dispatcher can't tell an outage from a time with no workers, but a restart shows.
    local server = is_first_round and redis.pcall('INFO', 'server')
    local uptime = type(server) == 'string' and string.match(server, 'uptime_in_seconds:(%d+)')
    if not is_first_round then
      resume = now + lease
    elseif uptime and (uptime + 1) * 1000 < now - last then
      resume = now + lease - uptime * 1000
    end
  end
  if now == last or now - last > lease / 10 then
    redis.call('HSET', keys.dispatcher, 'swept', whole(now), 'resume', whole(resume))
  end
  return now < resume
end

if is_paused() then return 0 end
local expired = due_by(keys.leases, now)
for _, id in ipairs(expired) do
  local run, step = split(id)
  redis.call('ZREM', keys.leases, id)
  if redis.call('HDEL', keys.run(run), 'lease:' .. step) == 1 then
    send_signal(run, 'orphan-' .. step, cjson.encode({type = 'Orphaned', step = step}), now)
  end
end
return #expired
