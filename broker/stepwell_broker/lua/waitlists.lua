-- Steps that wait for money, for a provider's capacity or for a breaker to close.
-- A woken step asks again, so waking too many is harmless. The sweep makes up for too few.
local WAKE_AT_ONCE = 200

local function month_of(day)
  -- Years are counted from March, which puts the leap day last.
  local of_era = (day + 719468) % 146097
  local year = math.floor((of_era - math.floor(of_era / 1460) + math.floor(of_era / 36524)
    - math.floor(of_era / 146096)) / 365)
  local of_year = of_era - (365 * year + math.floor(year / 4) - math.floor(year / 100))
  local era = math.floor((day + 719468) / 146097)
  return (era * 400 + year) * 12 + math.floor((5 * of_year + 2) / 153) + 2
end

-- The field suffixes under which money counts at a time. A budget keeps all three, so that
-- changing its period forgets nothing.
local function periods(at)
  local day = math.floor(at / 86400000)
  return {all = '', day = ':day' .. day, month = ':month' .. month_of(day)}
end

-- An account is a budget's hash or a run's.
local function read_account(account)
  local head = redis.call('HMGET', account, 'limit', 'period', 'v')
  local suffix = periods(now)[head[2] or 'all'] or ''
  local sums = redis.call('HMGET', account, 'spent' .. suffix, 'reserved' .. suffix)
  return {limit = tonumber(head[1]) or 0, period = head[2] or 'all', format = head[3],
    spent = tonumber(sums[1]) or 0, reserved = tonumber(sums[2]) or 0}
end

-- A slot is named for its step and token. It outlasts its time for as long as that lease does,
-- as it must after an outage, when nobody could renew and no lease is reclaimed.
local function free_dead_slots(slots)
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', slots, '-inf', now)) do
    local run, step, token = string.match(slot, '^([^:]+):(%S+) (%S+)$')
    if redis.call('HGET', run_key(run), 'lease:' .. step) ~= token then
      redis.call('ZREM', slots, slot)
    end
  end
end

local function room_at_gate(gate, most_at_once, most_a_minute)
  local room = WAKE_AT_ONCE
  if most_at_once > 0 then
    free_dead_slots(gate .. ':slots')
    room = math.min(room, most_at_once - redis.call('ZCARD', gate .. ':slots'))
  end
  if most_a_minute > 0 then
    redis.call('ZREMRANGEBYSCORE', gate .. ':starts', '-inf', now - 60000)
    room = math.min(room, most_a_minute - redis.call('ZCARD', gate .. ':starts'))
  end
  return room
end

-- Waiters for a provider go in the order in which their root runs were submitted. So runs under
-- way finish first, and a step that was woken in vain keeps its place.
local function place_in_line(id)
  local run, step = split(id)
  local record = redis.call('HGET', run_key(run), 'step:' .. step) or ''
  local root = string.match(record, '^%S+ %S* ([^:]+)') or run
  return redis.call('HGET', run_key(root), 'seq') or 0
end

local function may_pass(gate, id, most_at_once, most_a_minute)
  -- Kept for whoever wakes the waiters. Without it all are woken, and one writes it again.
  redis.call('HSET', gate, 'at_once', most_at_once, 'a_minute', most_a_minute)
  redis.call('EXPIRE', gate, 3600)
  local ahead = redis.call('ZCOUNT', gate .. ':waiting', '-inf', '(' .. place_in_line(id))
  return ahead < room_at_gate(gate, most_at_once, most_a_minute)
end

-- 'closed', 'open', or 'trial' when one call may test it. A trial lasts as long as its lease.
local function breaker_state(breaker, asking)
  local until_, trial = unpack(redis.call('HMGET', breaker, 'open_until', 'trial'))
  if not until_ then return 'closed' end
  if now < tonumber(until_) then return 'open' end
  if trial and trial ~= asking and redis.call('ZSCORE', ns .. 'leases', trial) then
    return 'open'
  end
  return 'trial'
end

local function first(waitlist, count)
  return count > 0 and redis.call('ZRANGE', waitlist, 0, count - 1) or {}
end

-- Waiters for money are scored by their need: wake those that fit, and those that never will.
local function payable(account, waitlist)
  local money = read_account(account)
  local left = money.limit - money.spent
  local ids = redis.call('ZRANGEBYSCORE', waitlist, '(' .. whole(left), '+inf',
    'LIMIT', 0, WAKE_AT_ONCE)
  local room = left - money.reserved
  local fitting = redis.call('ZRANGEBYSCORE', waitlist, 0, whole(room), 'WITHSCORES',
    'LIMIT', 0, WAKE_AT_ONCE)
  for i = 1, #fitting, 2 do
    room = room - fitting[i + 1]
    if room < 0 then break end
    ids[#ids + 1] = fitting[i]
  end
  return ids
end

local function wake(owner)
  local waitlist = owner .. ':waiting'
  if redis.call('EXISTS', waitlist) == 0 then return false end
  local kind, ids = string.match(owner, '^%a+', #ns + 1), nil
  if kind == 'gate' then
    local most = redis.call('HMGET', owner, 'at_once', 'a_minute')
    ids = first(waitlist, room_at_gate(owner, tonumber(most[1]) or 0, tonumber(most[2]) or 0))
  elseif kind == 'breaker' then
    ids = first(waitlist, ({closed = WAKE_AT_ONCE, trial = 1, open = 0})[breaker_state(owner)])
  else
    ids = payable(owner, waitlist)
  end
  for _, id in ipairs(ids) do
    redis.call('ZREM', waitlist, id)
    enqueue_stored(id)
  end
  return true
end
