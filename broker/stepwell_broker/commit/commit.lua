-- Make commits, each by itself. One writes the new state of a run, or of a branch of it, with all
-- of its effects, or nothing.
-- ARGV[2..] for each: run id, the revision that was read, a field of the run and the value that it
--           must still have (a lease's token or a signal; or both empty), the new state,
--           JSON of the checks, the writes (both are lists of [name, argument...]) and the next
--           claim, the new revision, which no other commit has, and ':' and the branch's step, or ''
-- Returns   for each: {'ok' | 'repeated', now, what `claimed` gives} | {'stale', now, rev, state}
--           | {'gone'} | {'newer'} | {'fenced'} | {'failed', error} | what a check refuses with:
--           {'wait', waitlist} | {'over budget', account, limit, spent} | {'too many descendants'}
--           | {'overtaken'}
-- @include admission/money/accounts
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
-- @include audit/acts
-- @include commit/topics
-- @include commit/workflows
-- @include commit/writes
-- @include redis/groups
-- @include registry/counters
-- @include runs/branches
-- @include sessions/turns

-- What most of a step's commits go on to read.
local function fields_for(step)
  return {'seq', 'batch', 'tenant', 'headers', 'ending', 'emitted', 'asleep', 'moves',
    'step:' .. step, 'parked:' .. step, 'seat:' .. step, 'resent:' .. step}
end

local function commit(run, old_rev, fence, proof, state, batch, new_rev, branch)
  local key, its_checks, its_writes = keys.run(run)
  its_checks, its_writes, next_claim = unpack(cjson.decode(batch))
  local step = string.match(fence, '^lease:(.*)')
  local format, rev, held, last = read_fields(key, {'v', 'rev' .. branch, fence, 'last'},
    step and function() return fields_for(step) end)
  if not rev then return {'gone'} end
  if is_newer(format) then return {'newer'} end
  -- It was sent twice.
  if rev == new_rev then return {'ok', now, claimed()} end
  if fence ~= '' and held ~= proof then
    local claim = claimed()
    return (claim or last == proof) and {'repeated', now, claim} or {'fenced'}
  end
  if rev ~= old_rev then return {'stale', now, read_fields(key, {state_fields(key, branch)})} end

  for _, check in ipairs(its_checks) do
    local refusal = checks[check[1]](run, unpack(check, 2))
    if refusal then return refusal end
  end
  write_field(key, 'v', whole(FORMAT))
  write_field(key, 'state' .. branch, state)
  write_field(key, 'rev' .. branch, new_rev)
  for _, write in ipairs(its_writes) do writes[write[1]](run, unpack(write, 2)) end
  free_vacated_seats()
  return {'ok', now, claimed()}
end

local replies = {}
for at = 2, #ARGV, 8 do replies[#replies + 1] = by_itself(commit, unpack(ARGV, at, at + 7)) end
return replies
