-- Set a budget's limit and period, and wake the steps that wait for it. Safe to repeat.
-- ARGV[2..] key, name, limit, period, and what to do when it is spent or '' to keep that, the act
-- Returns   {now, spent, reserved, 1 if its runs wait, how many steps still do} | 'newer'
-- @include admission/money/accounts
-- @include audit/acts
local key = ARGV[2]
if is_newer(redis.call('HGET', key, 'v')) then return 'newer' end
redis.call('HSET', key, 'v', FORMAT, 'limit', ARGV[4], 'period', ARGV[5])
redis.call('ZADD', keys.budgets, 0, ARGV[3])
if ARGV[6] ~= '' then redis.call('HSET', key, 'when_spent', ARGV[6]) end
note_act(ARGV[7])
wake(key)
wake(keys.spent(key))
redis.call('ZADD', keys.waitlists, 'XX', now, keys.spent(key))
local money, paused = read_account(key), redis.call('ZCARD', keys.waiters(keys.spent(key)))
return {now, money.spent, money.reserved, money.waits and 1 or 0, paused}
