-- A model's circuit breaker, which opens after some failures in a row.
-- @include admission/waitlists

-- 'closed', 'open', or 'trial' when one call may test it. A trial lasts as long as its lease.
local function breaker_state(breaker, step_id)
  local open_until, trial = read_fields(breaker, {'open_until', 'trial', 'failures'})
  if not open_until then return 'closed' end
  if now < tonumber(open_until) then return 'open' end
  if trial and trial ~= step_id and redis.call('ZSCORE', keys.leases, trial) then return 'open' end
  return 'trial'
end

function admit.breaker(breaker, most)
  local room = {closed = most, trial = 1 - count_woken(breaker), open = 0}
  return waiters_in_turn(breaker, room[breaker_state(breaker)])
end

function checks.breaker_allows(_, step_id, breaker)
  local state = breaker_state(breaker, step_id)
  if state == 'open' then return {'wait', breaker} end
  -- Should a later check refuse, this step gives up its lease, and the trial with it.
  if state == 'trial' then redis.call('HSET', breaker, 'trial', step_id) end
end

function writes.close_breaker(_, breaker)
  local open_until, _, failures = read_fields(breaker, {'open_until', 'trial', 'failures'})
  if (open_until or failures) and redis.call('DEL', breaker) == 1 then wake(breaker) end
end

function writes.count_failure(_, breaker, opens_at, cooldown)
  if redis.call('HINCRBY', breaker, 'failures', 1) >= opens_at
    and now >= (tonumber(redis.call('HGET', breaker, 'open_until')) or 0) then
    redis.call('HSET', breaker, 'open_until', whole(now + cooldown))
    redis.call('HDEL', breaker, 'trial')
  end
  redis.call('PEXPIRE', breaker, whole(cooldown + 3600000))
end
