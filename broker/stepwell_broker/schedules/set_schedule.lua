-- Create or replace a schedule. With the same timing it keeps its next tick. Safe to repeat.
-- ARGV[2..] key, its name in the index, revision, plan, input, timing, the first tick, JSON of its
--           budgets' keys, the act
-- Returns   {'ok'} | {'no budget', position} | {'newer'} | {'no memory'} | {'no info'}
-- @include audit/acts
-- @include redis/health/memory
-- @include schedules/budgets
local key, name, budgets = ARGV[2], ARGV[3], cjson.decode(ARGV[9])
local format, timing, tick, paused =
  unpack(redis.call('HMGET', key, 'v', 'timing', 'next', 'paused'))
if is_newer(format) then return {'newer'} end
for position, budget in ipairs(budgets) do
  if redis.call('EXISTS', budget) == 0 then return {'no budget', position} end
end
local refusal = lacks_room(#ARGV[6])
if refusal then return refusal end

if timing ~= ARGV[7] then tick = ARGV[8] end
name_budgets(key, name, budgets)
redis.call('HSET', key, 'v', FORMAT, 'rev', ARGV[4], 'plan', ARGV[5], 'input', ARGV[6],
  'timing', ARGV[7], 'next', tick)
redis.call('ZADD', keys.schedules, 0, name)
if not paused then redis.call('ZADD', keys.due_schedules, tick, key) end
note_act(ARGV[10], ARGV[6])
return {'ok'}
