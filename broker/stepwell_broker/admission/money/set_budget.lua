-- Set a budget's limit and period, and wake the steps that wait for it. Safe to repeat.
-- ARGV[2..] key, name, limit, period
-- Returns   {now, sent, spent, reserved} | 'newer'
-- @include admission/money/accounts
local key = ARGV[2]
if is_newer(redis.call('HGET', key, 'v')) then return 'newer' end
redis.call('HSET', key, 'v', FORMAT, 'limit', ARGV[4], 'period', ARGV[5])
redis.call('ZADD', keys.budgets, 0, ARGV[3])
wake(key)
local money = read_account(key)
return {now, sent, money.spent, money.reserved}
