-- Taking a step's lease, and reading what doing the step needs.
-- @include runs/branches
-- @include redis/slices

local function take_lease(id, token, lease)
  local run, step = split(id)
  write_field(keys.run(run), 'lease:' .. step, token)
  write_score(keys.leases, id, now + lease)
end

local function asks_a_model(step) return string.find(step, '^[ms]%d') ~= nil end

local function claim_fields(key, step)
  local is_model = asks_a_model(step)
  local owner = (is_model or step == FINISH_STEP) and '' or step
  local rev, state = state_fields(key, step)
  return {rev, state, 'headers', 'input:' .. ((is_model and step ~= FIRST_STEP) and '-' or owner),
    'result:' .. step, 'asleep'}
end

-- A script that has read a slice's worth takes no more leases, so that it holds up no other client.
local bytes_read = 0
local function has_read_enough() return bytes_read >= SLICE_BYTES end

local function counted_slice(run, start)
  local slice, more = read_slice(keys.transcript(run), start)
  for _, message in ipairs(slice) do bytes_read = bytes_read + #message end
  return slice, more
end

-- When a workflow makes one call at a time, its step needs the result before the last, which shows
-- whether a cached replay still stands, the call, and its result.
local TAIL = 3

local function tail_of(run)
  if redis.call('EXISTS', keys.branches(run)) == 1 then return false end
  local start = math.max(0, redis.call('LLEN', keys.transcript(run)) - TAIL)
  local entries, more = counted_slice(run, start)
  return not more and {tonumber((read_fields(keys.run(run), {'moves'}))) or 0, start, entries}
end

-- It returns {rev, state, headers, input, result, the workflow's sleeping step, the transcript's
-- first slice, 1 if it has more, a workflow's `Tail`}. The slice is nil if the worker has the transcript
-- of revision `known`.
local function read_claim(id, known)
  local run, step = split(id)
  local key = keys.run(run)
  local claim = {read_fields(key, claim_fields(key, step))}
  bytes_read = bytes_read + #(claim[4] or '') + #(claim[5] or '')
  claim[7], claim[8], claim[9] = false, 0, string.find(step, '^f%d') and tail_of(run) or false
  if asks_a_model(step) and claim[1] ~= known then
    local slice, more = counted_slice(run, 0)
    claim[7], claim[8] = slice, more and 1 or 0
  end
  return claim
end
