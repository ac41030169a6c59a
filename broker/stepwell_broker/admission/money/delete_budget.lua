-- Delete a budget, unless a schedule or a tenant names it, or a run has since the caller looked
-- for one, or a call holds some of it.
-- ARGV[2..] key, name, its field `named_by` as the caller read it, the act
-- Returns   {'deleted'} | {'schedule', name} | {'tenant', name} | {'named'} | {'reserved'} | {'newer'}
-- @include audit/acts
local key = ARGV[2]
local format, named_by = unpack(redis.call('HMGET', key, 'v', 'named_by'))
if is_newer(format) then return {'newer'} end
local schedule = redis.call('ZRANGE', keys.budget_schedules(key), 0, 0)[1]
if schedule then return {'schedule', schedule} end
if format and (named_by or '') ~= ARGV[4] then return {'named'} end
local tenant = redis.call('ZRANGE', keys.budget_tenants(key), 0, 0)[1]
if tenant then return {'tenant', tenant} end
-- Such a call began while it was a tenant's, and is settled on it.
if redis.call('HEXISTS', key, 'reserved') == 1 then return {'reserved'} end
if format then note_act(ARGV[5]) end
redis.call('DEL', key)
redis.call('ZREM', keys.budgets, ARGV[3])
return {'deleted'}
