-- A provider's or a tool's rate limit: the most calls at once, and the most calls and tokens in
-- a minute. 0 is no limit.
-- @include admission/providers/tokens
-- @include admission/waitlists
local MOST_CLEARED = 200

-- A permit is named for its step and token. It outlasts its time for as long as that lease does,
-- as it must after an outage, when nobody could renew and no lease is reclaimed.
local function free_dead_permits(permits)
  local overdue = redis.call('ZRANGEBYSCORE', permits, '-inf', now, 'LIMIT', 0, MOST_CLEARED)
  for _, permit in ipairs(overdue) do
    local run, step, token = string.match(permit, '^([^:]+):(%S+) (%S+)$')
    if redis.call('HGET', keys.run(run), 'lease:' .. step) ~= token then
      redis.call('ZREM', permits, permit)
    end
  end
end

local function count_recent(calls)
  local old = redis.call('ZCOUNT', calls, '-inf', now - 60000)
  local recent = redis.call('ZCARD', calls) - old
  if old > 0 then redis.call('ZREMRANGEBYRANK', calls, 0, math.min(old, MOST_CLEARED) - 1) end
  return recent
end

local function free_permits(rate_limit, at_once, a_minute)
  local free = math.huge
  if at_once > 0 then
    free_dead_permits(keys.permits(rate_limit))
    free = math.min(free, at_once - redis.call('ZCARD', keys.permits(rate_limit)))
  end
  if a_minute > 0 then
    free = math.min(free, a_minute - count_recent(keys.recent_calls(rate_limit)))
  end
  return free
end

local function has_permit_for(id, rate_limit, at_once, a_minute, token_limit, tokens)
  -- Kept for whoever wakes the waiters. Without it all are woken, and one writes it again.
  redis.call('HSET', rate_limit, 'at_once', at_once, 'a_minute', a_minute)
  if token_limit > 0 then
    redis.call('HSET', rate_limit, 'token_limit', whole(token_limit))
  else
    redis.call('HDEL', rate_limit, 'token_limit')
  end
  redis.call('EXPIRE', rate_limit, 3600)
  local is_woken = redis.call('HEXISTS', keys.woken(rate_limit), id) == 1
  local ahead = is_woken and 0 or redis.call('ZCARD', keys.waiters(rate_limit))
  local kept = is_woken and 0 or count_woken(rate_limit)
  local has_permit = ahead + kept < free_permits(rate_limit, at_once, a_minute)
  if token_limit == 0 then return has_permit end
  if has_permit and has_tokens_for(id, rate_limit, token_limit, tokens, is_woken, ahead) then
    return true
  end
  note_tokens_needed(id, tokens)
  return false
end

-- A rate limit's key begins with "gate".
function admit.gate(rate_limit, most)
  local limits = redis.call('HMGET', rate_limit, 'at_once', 'a_minute', 'token_limit')
  local free = free_permits(rate_limit, tonumber(limits[1]) or 0, tonumber(limits[2]) or 0)
  local fits = limits[3] and while_tokens_last(rate_limit, tonumber(limits[3]))
  return waiters_in_turn(rate_limit, math.min(most, free - count_woken(rate_limit)), fits)
end

function checks.permit_is_free(_, step_id, rate_limit, at_once, a_minute, token_limit, tokens)
  if not has_permit_for(step_id, rate_limit, at_once, a_minute, token_limit, tokens) then
    return {'wait', rate_limit}
  end
end

function writes.take_permit(_, permit, rate_limit, at_once, a_minute, lease)
  if at_once > 0 then
    redis.call('ZADD', keys.permits(rate_limit), now + lease, permit)
    -- Nobody may ever come to clear a dead worker's permit. Renewing one puts this off.
    redis.call('PEXPIRE', keys.permits(rate_limit), whole(lease + 86400000))
  end
  if a_minute > 0 then
    redis.call('ZADD', keys.recent_calls(rate_limit), now, permit)
    redis.call('PEXPIRE', keys.recent_calls(rate_limit), 61000)
  end
end
