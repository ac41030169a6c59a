-- Accept runs of one agent: all of them or none. Safe to repeat.
-- ARGV[2]  JSON: agent, headers, budgets, room (runs and bytes to check for), most_queued,
--          and for a single run: once (key, digest) and session (key, index, id)
-- ARGV[3..] for each run: id, state, input, first step's record
-- Returns  {'ok', now, sent} | {'exists', run} | {'conflict', run} | {'no budget', key}
--          | {'newer', key} | {'full', queued} | {'no memory'}
local batch = cjson.decode(ARGV[2])
if redis.call('EXISTS', run_key(ARGV[3])) == 1 then return {'ok', now, sent} end

if batch.once then
  local known = redis.call('GET', batch.once.key)
  if known then
    local run, digest = split(known)
    return {digest == batch.once.digest and 'exists' or 'conflict', run}
  end
end
for _, budget in ipairs(batch.budgets) do
  local format = redis.call('HGET', budget, 'v')
  if not format then return {'no budget', budget} end
  if is_newer(format) then return {'newer', budget} end
end
local session = batch.session
if session and is_newer(redis.call('HGET', session.key, 'v')) then return {'newer', session.key} end

if batch.room then
  local queued = redis.call('ZCARD', ns .. 'runs:queued')
  if queued + batch.room.runs > batch.most_queued then return {'full', queued} end
  -- The last tenth of Redis's memory is kept for the runs that were already accepted.
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) == 'string' then
    local most = tonumber(string.match(memory, '\nmaxmemory:(%d+)')) or 0
    local used = tonumber(string.match(memory, 'used_memory:(%d+)')) or 0
    if most > 0 and used + batch.room.bytes > most * 0.9 then return {'no memory'} end
  end
end

for i = 3, #ARGV, 4 do
  local run, record = ARGV[i], ARGV[i + 3]
  create_run(run, batch.agent, ARGV[i + 1], ARGV[i + 2], record, batch.headers)
  if not session or redis.call('RPUSH', session.key .. ':turns', run) == 1 then
    enqueue(run .. ':m1', record)
  end
end

if batch.once then
  redis.call('SET', batch.once.key, ARGV[3] .. ':' .. batch.once.digest)
  redis.call('HSET', run_key(ARGV[3]), 'once', batch.once.key)
end
if session and session.index then
  if redis.call('HSETNX', session.key, 'v', FORMAT) == 1 then
    redis.call('HSET', session.key, 'id', session.id, 'created', whole(now), 'updated', whole(now))
    redis.call('ZADD', session.index, redis.call('INCR', ns .. 'sequence'), session.key)
  end
  -- A session is not idle while it has a live turn.
  redis.call('PERSIST', session.key)
  redis.call('PERSIST', session.key .. ':messages')
  redis.call('ZREM', ns .. 'idle-sessions', session.index .. ' ' .. session.key)
end
return {'ok', now, sent}
