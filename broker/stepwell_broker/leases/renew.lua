-- Extend the leases that a worker holds, and the permits that go with them.
-- ARGV[2]   the lease in ms
-- ARGV[3..] for each: step id, token, the rate limit of its permit or ''
-- Returns   for each: 1 held, 2 held but its run is ending, 0 lost
local expires, verdicts = now + ARGV[2], {}
for i = 3, #ARGV, 3 do
  local run, step = split(ARGV[i])
  local holder, ending = unpack(redis.call('HMGET', keys.run(run), 'lease:' .. step, 'ending'))
  local held = holder == ARGV[i + 1]
  if held then redis.call('ZADD', keys.leases, expires, ARGV[i]) end
  -- A permit stands for an open connection or a running tool, which may outlast its lease.
  if ARGV[i + 2] ~= '' then
    redis.call('ZADD', keys.permits(ARGV[i + 2]), 'XX', expires, ARGV[i] .. ' ' .. ARGV[i + 1])
    redis.call('PEXPIRE', keys.permits(ARGV[i + 2]), whole(ARGV[2] + 86400000))
  end
  verdicts[#verdicts + 1] = held and (ending and 2 or 1) or 0
end
return verdicts
