-- An account is a budget's hash or a run's. A commit names each as {key, limit}, with no limit for
-- a budget, whose own is the one in force. The budgets of a run's tenant are looked up here, so
-- that an entry binds the runs that were submitted before it was set.
-- @include admission/waitlists
-- @include tenants/budgets

-- Of the budgets with these keys, which are parted by spaces, return those not among `accounts`.
local function beside(accounts, budgets)
  local named, more = {}, {}
  for _, account in ipairs(accounts) do named[account.key] = true end
  for key in string.gmatch(budgets, '%S+') do
    if not named[key] then more[#more + 1] = {key = key} end
  end
  return more
end

-- It returns the tenant's budgets as its entry has them, or nil with no tenant.
local function add_tenant_budgets(accounts, tenant)
  if not tenant or tenant == '' then return nil end
  local budgets = budgets_of(tenant)
  for _, account in ipairs(beside(accounts, budgets)) do accounts[#accounts + 1] = account end
  return budgets
end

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
  local head = redis.call('HMGET', key, 'limit', 'period', 'v', 'when_spent', 'recheck')
  local suffix = periods(now)[head[2] or 'all'] or ''
  local sums = redis.call('HMGET', key, 'spent' .. suffix, 'reserved' .. suffix)
  return {limit = tonumber(head[1]) or 0, period = head[2] or 'all', format = head[3],
    waits = head[4] == 'wait', recheck = head[5],
    spent = tonumber(sums[1]) or 0, reserved = tonumber(sums[2]) or 0}
end

-- Waiters for money are scored by their need. This adds to `ids` those that fit.
local function admit_that_fit(key, money, ids, most)
  local waiters, left = keys.waiters(key), money.limit - money.spent
  local room = left - money.reserved
  local smallest = redis.call('ZRANGE', waiters, 0, 0, 'WITHSCORES')[2]
  if room < tonumber(smallest) then return ids end
  for _, place in ipairs(redis.call('HVALS', keys.woken(key))) do
    local need = tonumber((select(2, split(place))))
    if need <= left then room = room - need end
  end
  for rank = 0, most - #ids - 1 do
    local id, need = unpack(redis.call('ZRANGE', waiters, rank, rank, 'WITHSCORES'))
    if not id or tonumber(need) > room then break end
    room = room - need
    ids[#ids + 1] = id
  end
  return ids
end

-- Those that never will fit are woken too, to be blocked or paused.
function admit.budget(key, most)
  local money = read_account(key)
  local left = '(' .. whole(money.limit - money.spent)
  local ids = redis.call('ZRANGEBYSCORE', keys.waiters(key), left, '+inf', 'LIMIT', 0, most)
  return admit_that_fit(key, money, ids, most)
end
admit.run = admit.budget

local function budget_behind(spent) return read_account(string.match(spent, '^(.*):')) end

-- Return the next waiters whose tenant doesn't name the budget. Any that names it itself comes back.
local function recheck_some(spent, cursor, most)
  local budget, ids = string.match(spent, '^(.*):'), {}
  local page = redis.call('ZSCAN', keys.waiters(spent), cursor, 'COUNT', most)
  for i = 1, #page[2], 2 do
    local tenant = redis.call('HGET', keys.run((split(page[2][i]))), 'tenant')
    if tenant and not names_budget(tenant, budget) then ids[#ids + 1] = page[2][i] end
  end
  redis.call('HDEL', budget, 'recheck')
  if page[1] ~= '0' then redis.call('HSET', budget, 'recheck', page[1]) end
  return ids
end

-- The entry may have changed between a step's refusal and its joining the waitlist.
function writes.check_still_named(_, tenant, budget)
  if not names_budget(tenant, budget) then recheck_waiters(budget) end
end

function admit.spent(key, most)
  local money = budget_behind(key)
  local released = money.recheck and recheck_some(key, money.recheck, most) or {}
  if #released > 0 then return released end
  if money.waits then return admit_that_fit(key, money, {}, most) end
  return redis.call('ZRANGE', keys.waiters(key), 0, most - 1)
end

-- While nobody fits, only a new period or a new limit helps, and setting one asks for a look.
function rests_until.spent(key)
  local money = budget_behind(key)
  local smallest = redis.call('ZRANGE', keys.waiters(key), 0, 0, 'WITHSCORES')[2]
  if money.recheck then return nil end
  if money.waits and smallest and tonumber(smallest) > money.limit - money.spent then
    return now - now % 86400000 + 86400000
  end
end

local function count_paused(budget)
  return redis.call('ZCARD', keys.waiters(keys.spent(budget))) + count_woken(keys.spent(budget))
end

function checks.afford(_, amount, accounts, tenant)
  local pause, wait
  add_tenant_budgets(accounts, tenant)
  for _, account in ipairs(accounts) do
    local money = read_account(account.key)
    local limit = account.limit or money.limit
    if is_newer(money.format) then return {'newer'} end
    if money.spent + amount > limit then
      if not money.waits then return {'over budget', account.key, limit, money.spent} end
      pause = {'wait', keys.spent(account.key)}
    elseif money.spent + money.reserved + amount > limit then
      wait = {'wait', account.key}
    end
  end
  return pause or wait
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

function writes.reserve(run, step, amount, accounts, tenant)
  local budgets = add_tenant_budgets(accounts, tenant)
  if budgets then redis.call('HSET', keys.run(run), 'tenant_hold:' .. step, budgets) end
  redis.call('HSET', keys.run(run), 'hold:' .. step, amount .. ':' .. whole(now))
  add_to(accounts, 'reserved', amount, now)
  for _, account in ipairs(accounts) do raise_format(account.key) end
end

-- Money that was spent must be counted, so this goes on in a budget that a newer Stepwell has since
-- written to. There it only adds and subtracts, and leaves alone the periods that it may not know.
local function settle_on(accounts, holds)
  -- Summed by day, since a run that ends may settle a whole batch of calls on many accounts.
  local days = {}
  for _, hold in ipairs(holds) do
    local day = hold.at - hold.at % 86400000
    local sums = days[day] or {held = 0, cost = 0}
    days[day] = {held = sums.held + hold.amount, cost = sums.cost + hold.cost}
  end
  for day, sums in pairs(days) do
    add_to(accounts, 'reserved', '-' .. whole(sums.held), day)
    add_to(accounts, 'spent', whole(sums.cost), day)
  end
  for _, account in ipairs(accounts) do
    raise_format(account.key)
    if not account.limit and not is_newer(redis.call('HGET', account.key, 'v')) then
      forget_past_periods(account.key)
    end
    wake(account.key)
  end
end

-- A call is settled on the tenant's budgets that it was reserved on, whatever the entry says now.
function writes.settle(run, costs, accounts, tenant)
  local key, holds, by_budgets = keys.run(run), {}, {}
  for step, cost in pairs(costs) do
    local held, budgets = unpack(redis.call('HMGET', key, 'hold:' .. step, 'tenant_hold:' .. step))
    local amount, at = split(held or '0:' .. whole(now))
    redis.call('HDEL', key, 'hold:' .. step, 'tenant_hold:' .. step)
    holds[#holds + 1] = {amount = amount, at = at, cost = cost}
    if tenant and tenant ~= '' then
      budgets = budgets or budgets_of(tenant)
      by_budgets[budgets] = by_budgets[budgets] or {}
      table.insert(by_budgets[budgets], holds[#holds])
    end
  end
  settle_on(accounts, holds)
  for budgets, some in pairs(by_budgets) do settle_on(beside(accounts, budgets), some) end
end
