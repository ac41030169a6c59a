-- Enqueue the steps whose delay is over.
-- Returns   {now, 1 if there may be more}
-- @include dispatcher/due
-- @include queue/steps
local due, more = due_by(keys.delayed, now)
for _, id in ipairs(due) do
  redis.call('ZREM', keys.delayed, id)
  enqueue_stored(id)
end
return {now, more}
