-- Write a run's new state with all of its effects, or nothing.
-- ARGV[2..] run id, the revision that was read, a field of the run and the value that it must
--           still have (a lease's token or a signal; or both empty), the new state,
--           JSON of the checks, JSON of the writes. Both are lists of [name, argument...].
-- Returns   {'ok', now, sent} | {'stale', now, rev, state} | {'gone'} | {'newer'}
--           | {'fenced'} | {'repeated'} | what a check refuses with
local run, fence, proof = ARGV[2], ARGV[4], ARGV[5]
local key = run_key(run)
local format, rev, held, last = unpack(redis.call('HMGET', key, 'v', 'rev', fence, 'last'))
if not rev then return {'gone'} end
if is_newer(format) then return {'newer'} end
if fence ~= '' and held ~= proof then return {last == proof and 'repeated' or 'fenced'} end
if rev ~= ARGV[3] then return {'stale', now, rev, redis.call('HGET', key, 'state')} end

for _, check in ipairs(cjson.decode(ARGV[7])) do
  local refusal = checks[check[1]](run, unpack(check, 2))
  if refusal then return refusal end
end
redis.call('HSET', key, 'state', ARGV[6], 'rev', rev + 1)
for _, write in ipairs(cjson.decode(ARGV[8])) do
  local move = moves[write[1]]
  if move then move(run, unpack(write, 2)) else redis.call(unpack(write)) end
end
return {'ok', now, sent}
