-- An entry keeps the keys of its budgets, which hold no space, and each of them lists the tenant.

local function budgets_of(tenant) return redis.call('HGET', tenant, 'budgets') or '' end

local function names_budget(tenant, budget)
  return string.find(' ' .. budgets_of(tenant) .. ' ', ' ' .. budget .. ' ', 1, true) ~= nil
end

-- Steps may be paused at a budget that is no longer their tenant's. The dispatcher looks through
-- its waiters for them, from the cursor in the budget's field `recheck`.
local function recheck_waiters(budget)
  local spent = keys.spent(budget)
  if redis.call('EXISTS', budget, keys.waiters(spent)) < 2 then return end
  redis.call('HSET', budget, 'recheck', 0)
  redis.call('ZADD', keys.waitlists, now, spent)
end

local function name_budgets(tenant, name, budgets)
  local before = budgets_of(tenant)
  redis.call('HDEL', tenant, 'budgets')
  if #budgets > 0 then redis.call('HSET', tenant, 'budgets', table.concat(budgets, ' ')) end
  for _, budget in ipairs(budgets) do redis.call('ZADD', keys.budget_tenants(budget), 0, name) end
  for budget in string.gmatch(before, '%S+') do
    if not names_budget(tenant, budget) then
      redis.call('ZREM', keys.budget_tenants(budget), name)
      recheck_waiters(budget)
    end
  end
end
