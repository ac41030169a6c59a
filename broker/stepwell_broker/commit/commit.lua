-- Write the new state of a run, or of a branch of it, with all of its effects, or nothing.
-- ARGV[2..] run id, the revision that was read, a field of the run and the value that it must
--           still have (a lease's token or a signal; or both empty), the new state,
--           JSON of the checks, JSON of the writes (both are lists of [name, argument...]),
--           the new revision, which no other commit has, and ':' and the branch's step, or ''
-- Returns   {'ok', now} | {'stale', now, rev, state} | {'gone'} | {'newer'}
--           | {'fenced'} | {'repeated'} | what a check refuses with: {'wait', waitlist}
--           | {'over budget', account, limit, spent} | {'too many descendants'} | {'overtaken'}
-- @include admission/money/accounts
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
-- @include audit/acts
-- @include commit/topics
-- @include commit/workflows
-- @include commit/writes
-- @include registry/counters
-- @include runs/branches
-- @include sessions/turns
local run, fence, proof, branch = ARGV[2], ARGV[4], ARGV[5], ARGV[10]
local key = keys.run(run)
local format, rev, held, last = unpack(redis.call('HMGET', key, 'v', 'rev' .. branch, fence, 'last'))
if not rev then return {'gone'} end
if is_newer(format) then return {'newer'} end
-- It was sent twice.
if rev == ARGV[9] then return {'ok', now} end
if fence ~= '' and held ~= proof then return {last == proof and 'repeated' or 'fenced'} end
if rev ~= ARGV[3] then
  return {'stale', now, unpack(redis.call('HMGET', key, state_fields(key, branch)))}
end

for _, check in ipairs(cjson.decode(ARGV[7])) do
  local refusal = checks[check[1]](run, unpack(check, 2))
  if refusal then return refusal end
end
redis.call('HSET', key, 'v', FORMAT, 'state' .. branch, ARGV[6], 'rev' .. branch, ARGV[9])
for _, write in ipairs(cjson.decode(ARGV[8])) do writes[write[1]](run, unpack(write, 2)) end
free_vacated_seats()
return {'ok', now}
