-- An account is a budget's hash or a run's. A commit names each as {key, limit}, with no limit for
-- a budget, whose own is the one in force.
-- @include admission/waitlists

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

local function read_account(key)
  local head = redis.call('HMGET', key, 'limit', 'period', 'v')
  local suffix = periods(now)[head[2] or 'all'] or ''
  local sums = redis.call('HMGET', key, 'spent' .. suffix, 'reserved' .. suffix)
  return {limit = tonumber(head[1]) or 0, period = head[2] or 'all', format = head[3],
    spent = tonumber(sums[1]) or 0, reserved = tonumber(sums[2]) or 0}
end

-- Waiters for money are scored by their need: wake those that fit, and those that never will.
function admit.budget(key)
  local money, waiters = read_account(key), keys.waiters(key)
  local left = money.limit - money.spent
  local ids = redis.call('ZRANGEBYSCORE', waiters, '(' .. whole(left), '+inf',
    'LIMIT', 0, WAKE_AT_ONCE)
  local room = left - money.reserved
  local fitting = redis.call('ZRANGEBYSCORE', waiters, 0, whole(room), 'WITHSCORES',
    'LIMIT', 0, WAKE_AT_ONCE)
  for i = 1, #fitting, 2 do
    room = room - fitting[i + 1]
    if room < 0 then break end
    ids[#ids + 1] = fitting[i]
  end
  return ids
end
admit.run = admit.budget

function checks.afford(_, amount, accounts)
  local wait
  for _, account in ipairs(accounts) do
    local money = read_account(account.key)
    local limit = account.limit or money.limit
    if is_newer(money.format) then return {'newer'} end
    if money.spent + amount > limit then return {'over budget', account.key, limit, money.spent} end
    if money.spent + money.reserved + amount > limit then wait = {'wait', account.key} end
  end
  return wait
end

-- Nothing reads a period that is over, and a budget must not grow by a field a day.
local function forget_past_periods(budget)
  local current = periods(now)
  for _, field in ipairs(redis.call('HKEYS', budget)) do
    local suffix = string.match(field, '^spent(:.+)$')
    if suffix and suffix ~= current.day and suffix ~= current.month then
      redis.call('HDEL', budget, field)
    end
  end
end

local function add_to(accounts, field, amount, at)
  if amount == '0' or amount == '-0' then return end
  for _, account in ipairs(accounts) do
    for _, suffix in pairs(account.limit and {''} or periods(at)) do
      if redis.call('HINCRBY', account.key, field .. suffix, amount) == 0 then
        redis.call('HDEL', account.key, field .. suffix)
      end
    end
  end
end

function writes.reserve(run, step, amount, accounts)
  redis.call('HSET', keys.run(run), 'hold:' .. step, amount .. ':' .. whole(now))
  add_to(accounts, 'reserved', amount, now)
  for _, account in ipairs(accounts) do raise_format(account.key) end
end

function writes.settle(run, step, cost, accounts)
  local key = keys.run(run)
  local amount, at = split(redis.call('HGET', key, 'hold:' .. step) or '0:' .. whole(now))
  redis.call('HDEL', key, 'hold:' .. step)
  add_to(accounts, 'reserved', '-' .. amount, at)
  add_to(accounts, 'spent', cost, at)
  for _, account in ipairs(accounts) do
    raise_format(account.key)
    if not account.limit then forget_past_periods(account.key) end
    wake(account.key)
  end
end
