-- Creating the runs of one submit. submissions.py explains the fields of a submission.
-- @include audit/acts
-- @include batches/totals
-- @include redis/health/memory
-- @include runs/records
-- @include runs/signals
-- @include sessions/turns
-- @include tenants/totals

local function refusal_of(submission)
  if submission.erasures and redis.call('EXISTS', unpack(submission.erasures)) > 0 then
    return {'erasing'}
  end
  -- A fork that was on its way must not bring back the input of a run that has been erased.
  if submission.source and redis.call('EXISTS', keys.run(submission.source)) == 0 then
    return {'no source'}
  end
  for position, budget in ipairs(submission.budgets) do
    local format = redis.call('HGET', budget, 'v')
    if not format then return {'no budget', position} end
    if is_newer(format) then return {'newer budget', position} end
  end
  local session = submission.session
  if session and is_newer(redis.call('HGET', session.key, 'v')) then return {'newer session'} end
  local batch = submission.batch
  if batch and is_newer(redis.call('HGET', batch.key, 'v')) then return {'newer batch'} end
  if submission.tenant and is_newer(redis.call('HGET', submission.tenant.key, 'v')) then
    return {'newer tenant'}
  end
  local last = submission.behind and redis.call('LINDEX', keys.session_turns(session.key), -1)
  if last and last ~= submission.behind and is_live(redis.call('HGET', keys.run(last), 'status')) then
    return {'busy', last}
  end
  if not submission.room then return nil end
  local tenant = not submission.start and submission.tenant
  local most = tenant and tonumber(redis.call('HGET', tenant.key, 'max_queued'))
  if most then
    local its_queued = redis.call('ZCARD', keys.tenant_runs(tenant.key, 'queued'))
    if its_queued + submission.room.runs > most then return {'tenant full', its_queued, most} end
  end
  local queued = redis.call('ZCARD', keys.runs('queued'))
  if not submission.start and queued + submission.room.runs > submission.most_queued then
    return {'full', queued}
  end
  return lacks_room(submission.room.bytes)
end

local function begin(submission, run, record)
  local start, line = submission.start, submission.line
  if start then return send_signal(run, start.name, start.signal, start.at) end
  local is_first = not line or redis.call('RPUSH', keys.session_turns(line), run) == 1
  if submission.session then is_first = join_turns(run, submission.session) end
  if is_first then enqueue(run .. ':' .. FIRST_STEP, record) end
end

-- From ARGV[from] on, each run has its id, state, input and first step's record. Those whose id is
-- in `unwanted` are left out, which must not be all.
local function accept(submission, from, unwanted)
  local first, interrupt = nil, submission.interrupt
  for _, run in ipairs(interrupt and interrupt.runs or {}) do
    send_signal(run, INTERRUPT, interrupt.signal, whole(now))
  end
  for _, act in ipairs(submission.acts or {}) do note_act(act) end
  for i = from, #ARGV, 4 do
    local run, record = ARGV[i], ARGV[i + 3]
    if not (unwanted and unwanted[run]) then
      first = first or run
      create_run(run, submission.agent, ARGV[i + 1], ARGV[i + 2], record, submission.headers)
      if submission.labels then label_run(run, submission.labels) end
      if submission.tenant then join_tenant(run, submission.tenant.key, submission.tenant.name) end
      if submission.batch then join_batch(run, submission.batch) end
      begin(submission, run, record)
    end
  end
  if submission.labels then
    redis.call('HSETNX', keys.labelling, 'since', redis.call('HGET', keys.run(first), 'seq'))
  end
  -- So that whoever is deleting one sees that it has a new run.
  for _, budget in ipairs(submission.budgets) do
    redis.call('HSET', budget, 'named_by', first)
  end
end
