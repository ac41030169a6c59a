-- A signal lies in its run's hash until a commit takes it in, and on a timer until then.

local function send_signal(run, name, signal, due)
  local key = keys.run(run)
  if not read_fields(key, {'v'}) then return end
  raise_format(key)
  write_field(key, 'signal:' .. name, signal)
  write_score(keys.timers, run .. ':' .. name, due)
end
