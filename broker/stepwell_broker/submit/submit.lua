-- Accept runs of one agent: all of them or none. Safe to repeat.
-- ARGV[2]   JSON of the submission: see submissions.py
-- ARGV[3..] for each run: id, state, input, first step's record
-- Returns   {'ok', now, sent} | {'exists', run} | {'conflict', run} | {'no budget', position}
--           | {'newer budget', position} | {'newer session'} | {'full', queued} | {'no memory'}
--           | {'no info'}
-- @include submit/accept
local submission = cjson.decode(ARGV[2])
if redis.call('EXISTS', keys.run(ARGV[3])) == 1 then return {'ok', now, sent} end

if submission.idempotency then
  local known = redis.call('GET', submission.idempotency.key)
  if known then
    local run, digest = split(known)
    return {digest == submission.idempotency.digest and 'exists' or 'conflict', run}
  end
end
local refusal = refusal_of(submission)
if refusal then return refusal end

accept(submission, 3)
if submission.idempotency then
  redis.call('SET', submission.idempotency.key, ARGV[3] .. ':' .. submission.idempotency.digest)
  redis.call('HSET', keys.run(ARGV[3]), 'once', submission.idempotency.key)
end
return {'ok', now, sent}
