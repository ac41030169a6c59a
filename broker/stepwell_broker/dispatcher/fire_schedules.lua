-- Take the schedules that are due, for the caller to fire.
-- Each stays due until its tick is committed. Putting it off keeps other dispatchers away.
-- ARGV[2]   for how many ms to put each off
-- Returns   {now, their keys, 1 if there may be more}
-- @include dispatcher/due
local due, more = due_by(keys.due_schedules, now, 50)
for _, key in ipairs(due) do redis.call('ZADD', keys.due_schedules, whole(now + ARGV[2]), key) end
return {now, due, more}
