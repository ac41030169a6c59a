-- Accept runs of one agent: all of them or none. Safe to repeat.
-- ARGV[2]  JSON: agent, headers, budgets, room (runs and bytes to check for), most_queued,
--          labels (their indexes), and for a single run: once (key, digest) and session (key, index, id)
-- ARGV[3..] for each run: id, state, input, first step's record
-- Returns  {'ok', now, sent} | {'exists', run} | {'conflict', run} | {'no budget', position}
--          | {'newer budget', position} | {'newer session'} | {'full', queued} | {'no memory'}
--          | {'no info'}
-- @include queue/steps
-- @include runs/records
local batch = cjson.decode(ARGV[2])
if redis.call('EXISTS', keys.run(ARGV[3])) == 1 then return {'ok', now, sent} end

if batch.once then
  local known = redis.call('GET', batch.once.key)
  if known then
    local run, digest = split(known)
    return {digest == batch.once.digest and 'exists' or 'conflict', run}
  end
end
for position, budget in ipairs(batch.budgets) do
  local format = redis.call('HGET', budget, 'v')
  if not format then return {'no budget', position} end
  if is_newer(format) then return {'newer budget', position} end
end
local session = batch.session
if session and is_newer(redis.call('HGET', session.key, 'v')) then return {'newer session'} end

if batch.room then
  local queued = redis.call('ZCARD', keys.runs('queued'))
  if queued + batch.room.runs > batch.most_queued then return {'full', queued} end
  -- The last tenth of Redis's memory is kept for the runs that were already accepted.
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) ~= 'string' then return {'no info'} end
  local most = tonumber(string.match(memory, '\nmaxmemory:(%d+)')) or 0
  local used = tonumber(string.match(memory, 'used_memory:(%d+)')) or 0
  if most > 0 and used + batch.room.bytes > most * 0.9 then return {'no memory'} end
end

for i = 3, #ARGV, 4 do
  local run, record = ARGV[i], ARGV[i + 3]
  create_run(run, batch.agent, ARGV[i + 1], ARGV[i + 2], record, batch.headers)
  if batch.labels then label_run(run, batch.labels) end
  if not session or redis.call('RPUSH', keys.session_turns(session.key), run) == 1 then
    enqueue(run .. ':' .. FIRST_STEP, record)
  end
end

if batch.labels then
  redis.call('HSETNX', keys.labelling, 'since', redis.call('HGET', keys.run(ARGV[3]), 'seq'))
end
if batch.once then
  redis.call('SET', batch.once.key, ARGV[3] .. ':' .. batch.once.digest)
  redis.call('HSET', keys.run(ARGV[3]), 'once', batch.once.key)
end
if session and session.index then
  if redis.call('HSETNX', session.key, 'v', FORMAT) == 1 then
    redis.call('HSET', session.key, 'id', session.id, 'created', whole(now), 'updated', whole(now))
    redis.call('ZADD', session.index, redis.call('INCR', keys.sequence), session.key)
  end
  raise_format(session.key)
  local seq = redis.call('HGET', keys.run(ARGV[3]), 'seq')
  redis.call('ZADD', keys.recent_sessions, seq, session.key)
  -- A session is not idle while it has a live turn.
  redis.call('PERSIST', session.key)
  redis.call('PERSIST', keys.session_messages(session.key))
  redis.call('ZREM', keys.idle_sessions, session.index .. ' ' .. session.key)
end
return {'ok', now, sent}
