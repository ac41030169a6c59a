-- The tokens that a provider's calls hold, or have used, in the last minute.
-- Each entry begins with its count, and the rate limit's field `tokens` is their sum. An entry
-- counts for a minute and no longer, so one whose worker died needs nobody to take it back.
-- @include admission/waitlists
local MOST_ENTRIES_CLEARED = 200

local function count_tokens(rate_limit)
  local entries = keys.recent_tokens(rate_limit)
  local old = redis.call('ZRANGEBYSCORE', entries, '-inf', now - 60000,
    'LIMIT', 0, MOST_ENTRIES_CLEARED)
  for _, entry in ipairs(old) do
    redis.call('ZREM', entries, entry)
    redis.call('HINCRBY', rate_limit, 'tokens', '-' .. string.match(entry, '^%d+'))
  end
  if redis.call('EXISTS', entries) == 0 then redis.call('HDEL', rate_limit, 'tokens') end
  return tonumber(redis.call('HGET', rate_limit, 'tokens')) or 0
end

local function add_tokens(rate_limit, tokens, name)
  local entries = keys.recent_tokens(rate_limit)
  count_tokens(rate_limit)
  if tokens > 0 and redis.call('ZADD', entries, now, whole(tokens) .. ' ' .. name) == 1 then
    redis.call('HINCRBY', rate_limit, 'tokens', whole(tokens))
    redis.call('PEXPIRE', entries, 61000)
    redis.call('EXPIRE', rate_limit, 3600)
  end
end

-- What a waiter needs is kept with its run, and so goes when that does.
local function tokens_needed(id)
  local run, step = split(id)
  return tonumber(redis.call('HGET', keys.run(run), 'tokens:' .. step)) or 0
end

local function note_tokens_needed(id, tokens)
  local run, step = split(id)
  if redis.call('HEXISTS', keys.run(run), 'step:' .. step) == 1 then
    redis.call('HSET', keys.run(run), 'tokens:' .. step, whole(tokens))
  end
end

-- What is free beside the places that are kept for woken steps.
local function free_tokens(rate_limit, limit)
  local free = limit - count_tokens(rate_limit)
  for _, id in ipairs(redis.call('HKEYS', keys.woken(rate_limit))) do
    free = free - math.min(tokens_needed(id), limit)
  end
  return free
end

-- Waiters go strictly in order, or small calls would keep a large one waiting for ever.
local function while_tokens_last(rate_limit, limit)
  local free = free_tokens(rate_limit, limit)
  return function(id)
    free = free - math.min(tokens_needed(id), limit)
    return free >= 0
  end
end

local function has_tokens_for(id, rate_limit, limit, tokens, is_woken, ahead)
  if is_woken then return math.min(tokens, limit) <= limit - count_tokens(rate_limit) end
  return ahead == 0 and math.min(tokens, limit) <= free_tokens(rate_limit, limit)
end

function writes.reserve_tokens(run, permit, rate_limit, tokens)
  redis.call('HDEL', keys.run(run), 'tokens:' .. string.match(permit, '^[^:]+:(%S+)'))
  add_tokens(rate_limit, tokens, permit)
end

function writes.settle_tokens(_, permit, rate_limit, reserved, used)
  if redis.call('ZREM', keys.recent_tokens(rate_limit), whole(reserved) .. ' ' .. permit) == 1 then
    redis.call('HINCRBY', rate_limit, 'tokens', whole(-reserved))
  end
  add_tokens(rate_limit, used, permit .. ' used')
  wake(rate_limit)
end
