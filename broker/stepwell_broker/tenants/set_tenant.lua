-- Create or replace a tenant's entry. Safe to repeat.
-- ARGV[2..] key, name, weight, max_running or '', max_queued or '', JSON of its budgets' keys, the act
-- Returns   {'ok'} | {'no budget', position} | {'newer'}
-- @include audit/acts
-- @include tenants/budgets
local key, name, budgets = ARGV[2], ARGV[3], cjson.decode(ARGV[7])
if is_newer(redis.call('HGET', key, 'v')) then return {'newer'} end
for position, budget in ipairs(budgets) do
  if redis.call('EXISTS', budget) == 0 then return {'no budget', position} end
end

redis.call('HSET', key, 'v', FORMAT, 'weight', ARGV[4])
for field, most in pairs({max_running = ARGV[5], max_queued = ARGV[6]}) do
  if most == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, most) end
end
name_budgets(key, name, budgets)
redis.call('ZADD', keys.tenants, 0, name)
-- A higher max_running may have made room.
redis.call('ZADD', keys.waitlists, now, key)
note_act(ARGV[8])
return {'ok'}
