-- Creating the runs of one submit. submissions.py explains the fields of a batch.
-- @include redis/memory
-- @include runs/records
-- @include runs/signals
-- @include sessions/turns

local function refusal_of(batch)
  for position, budget in ipairs(batch.budgets) do
    local format = redis.call('HGET', budget, 'v')
    if not format then return {'no budget', position} end
    if is_newer(format) then return {'newer budget', position} end
  end
  local session = batch.session
  if session and is_newer(redis.call('HGET', session.key, 'v')) then return {'newer session'} end
  if not batch.room then return nil end
  local queued = redis.call('ZCARD', keys.runs('queued'))
  if not batch.start and queued + batch.room.runs > batch.most_queued then
    return {'full', queued}
  end
  return lacks_room(batch.room.bytes)
end

local function begin(batch, run, record)
  if batch.start then return send_signal(run, batch.start.name, batch.start.signal, batch.start.at) end
  local is_first = not batch.line or redis.call('RPUSH', keys.session_turns(batch.line), run) == 1
  if batch.session then is_first = join_turns(run, batch.session) end
  if is_first then enqueue(run .. ':' .. FIRST_STEP, record) end
end

-- From ARGV[from] on, each run has its id, state, input and first step's record.
local function accept(batch, from)
  for i = from, #ARGV, 4 do
    local run, record = ARGV[i], ARGV[i + 3]
    create_run(run, batch.agent, ARGV[i + 1], ARGV[i + 2], record, batch.headers)
    if batch.labels then label_run(run, batch.labels) end
    begin(batch, run, record)
  end
  if batch.labels then
    redis.call('HSETNX', keys.labelling, 'since', redis.call('HGET', keys.run(ARGV[from]), 'seq'))
  end
  -- So that whoever is deleting one sees that it has a new run.
  for _, budget in ipairs(batch.budgets) do redis.call('HSET', budget, 'named_by', ARGV[from]) end
end
