-- Take the signals that are due, for the caller to deliver.
-- Each stays on its timer until it is committed. Putting it off keeps other dispatchers away.
-- ARGV[2]   for how many ms to put each off
-- Returns   {now, "run:name" of each, 1 if there may be more}
-- @include dispatcher/due
local signals = {}
local due, more = due_by(keys.timers, now)
for _, id in ipairs(due) do
  local run, name = split(id)
  if redis.call('HEXISTS', keys.run(run), 'signal:' .. name) == 1 then
    redis.call('ZADD', keys.timers, now + ARGV[2], id)
    signals[#signals + 1] = id
  else
    redis.call('ZREM', keys.timers, id)
  end
end
return {now, signals, more}
