-- A schedule keeps the keys of its budgets, which hold no space, and each of them lists it.
local function name_budgets(schedule, name, budgets)
  for budget in string.gmatch(redis.call('HGET', schedule, 'budgets') or '', '%S+') do
    redis.call('ZREM', keys.budget_schedules(budget), name)
  end
  for _, budget in ipairs(budgets) do redis.call('ZADD', keys.budget_schedules(budget), 0, name) end
  redis.call('HSET', schedule, 'budgets', table.concat(budgets, ' '))
end
