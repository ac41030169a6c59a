-- Delete a budget, unless a schedule names it, or a run has since the caller looked for one.
-- ARGV[2..] key, name, its field `named_by` as the caller read it
-- Returns   {'deleted'} | {'schedule', name} | {'named'} | {'newer'}
local key = ARGV[2]
local format, named_by = unpack(redis.call('HMGET', key, 'v', 'named_by'))
if is_newer(format) then return {'newer'} end
local schedule = redis.call('ZRANGE', keys.budget_schedules(key), 0, 0)[1]
if schedule then return {'schedule', schedule} end
if format and (named_by or '') ~= ARGV[4] then return {'named'} end
redis.call('DEL', key)
redis.call('ZREM', keys.budgets, ARGV[3])
return {'deleted'}
