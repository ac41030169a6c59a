-- Read a budget, after setting it if a limit is given. Safe to repeat.
-- ARGV[2..] key, and to set it: name, limit, period
-- Returns   {now, sent, limit, period, spent, reserved} | 'newer' | nil if it was never set
local key = ARGV[2]
if is_newer(redis.call('HGET', key, 'v')) then return 'newer' end
if ARGV[3] then
  redis.call('HSET', key, 'v', FORMAT, 'limit', ARGV[4], 'period', ARGV[5])
  redis.call('ZADD', ns .. 'budgets', 0, ARGV[3])
  wake(key)
end
local money = read_account(key)
if not money.format then return nil end
return {now, sent, money.limit, money.period, money.spent, money.reserved}
