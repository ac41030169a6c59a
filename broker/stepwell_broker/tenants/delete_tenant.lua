-- Delete a tenant's entry. Its runs go on.
-- ARGV[2..] key, name, the act
-- Returns   1 | 0 if there was none | 'newer'
-- @include audit/acts
-- @include tenants/budgets
local key, name = ARGV[2], ARGV[3]
local format = redis.call('HGET', key, 'v')
if not format then return 0 end
if is_newer(format) then return 'newer' end
name_budgets(key, name, {})
redis.call('DEL', key)
if redis.call('EXISTS', keys.tenant_totals(key)) == 0 then redis.call('ZREM', keys.tenants, name) end
-- Its max_running no longer holds anybody back.
redis.call('ZADD', keys.waitlists, now, key)
note_act(ARGV[4])
return 1
