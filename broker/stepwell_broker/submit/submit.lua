-- Accept runs of one agent: all of them or none. Safe to repeat.
-- ARGV[2]   JSON of the batch: see submissions.py
-- ARGV[3..] for each run: id, state, input, first step's record
-- Returns   {'ok', now, sent} | {'exists', run} | {'conflict', run} | {'no budget', position}
--           | {'newer budget', position} | {'newer session'} | {'full', queued} | {'no memory'}
--           | {'no info'}
-- @include submit/accept
local batch = cjson.decode(ARGV[2])
if redis.call('EXISTS', keys.run(ARGV[3])) == 1 then return {'ok', now, sent} end

if batch.once then
  local known = redis.call('GET', batch.once.key)
  if known then
    local run, digest = split(known)
    return {digest == batch.once.digest and 'exists' or 'conflict', run}
  end
end
local refusal = refusal_of(batch)
if refusal then return refusal end

accept(batch, 3)
if batch.once then
  redis.call('SET', batch.once.key, ARGV[3] .. ':' .. batch.once.digest)
  redis.call('HSET', keys.run(ARGV[3]), 'once', batch.once.key)
end
return {'ok', now, sent}
