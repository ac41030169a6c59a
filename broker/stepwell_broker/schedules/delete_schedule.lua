-- Delete a schedule. Its runs go on.
-- ARGV[2..] key, its name in the index, the act
-- Returns   1 | 0 if there was none | 'newer'
-- @include audit/acts
-- @include schedules/budgets
local key, name = ARGV[2], ARGV[3]
local format = redis.call('HGET', key, 'v')
if not format then return 0 end
if is_newer(format) then return 'newer' end
name_budgets(key, name, {})
redis.call('DEL', key, keys.schedule_runs(key))
redis.call('ZREM', keys.schedules, name)
redis.call('ZREM', keys.due_schedules, key)
note_act(ARGV[4])
return 1
