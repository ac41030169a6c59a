-- A signal lies in its run's hash until a commit takes it in, and on a timer until then.

local function send_signal(run, name, signal, due)
  local key = keys.run(run)
  if redis.call('EXISTS', key) == 0 then return end
  raise_format(key)
  redis.call('HSET', key, 'signal:' .. name, signal)
  redis.call('ZADD', keys.timers, due, run .. ':' .. name)
end
