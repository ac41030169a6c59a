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

-- It returns {rev, state, headers, input, result, the workflow's sleeping step, the transcript's
-- first slice, 1 if it has more}. The slice is nil if the worker has the transcript of revision `known`.
local function read_claim(id, known)
  local run, step = split(id)
  local key = keys.run(run)
  local claim = {read_fields(key, claim_fields(key, step))}
  bytes_read = bytes_read + #(claim[4] or '') + #(claim[5] or '')
  claim[7], claim[8] = false, 0
  if asks_a_model(step) and claim[1] ~= known then
    local slice, more = read_slice(keys.transcript(run), 0)
    for _, message in ipairs(slice) do bytes_read = bytes_read + #message end
    claim[7], claim[8] = slice, more and 1 or 0
  end
  return claim
end
