-- Accept runs of one agent: all of them or none. Safe to repeat.
-- A run whose idempotency key has given one already is left out.
-- ARGV[2]   JSON of the submission: see submissions.py
-- ARGV[3..] for each run: id, state, input, first step's record
-- Returns   {'ok', now, the run that each idempotency key gives} | {'conflict', position, run}
--           | {'no budget', position} | {'newer budget', position} | {'newer session'}
--           | {'newer batch'} | {'full', queued} | {'no memory'} | {'no info'} | {'busy', run}
--           | {'newer tenant'} | {'tenant full', queued, most} | {'erasing'} | {'no source'}
-- @include submit/accept
local submission = cjson.decode(ARGV[2])
local idempotency, given, unwanted, missing = submission.idempotency or {}, {}, {}, (#ARGV - 2) / 4
if #idempotency == 0 and redis.call('EXISTS', keys.run(ARGV[3])) == 1 then missing = 0 end

for position, once in ipairs(idempotency) do
  local run, known = ARGV[4 * position - 1], redis.call('GET', once.key)
  given[position] = run
  if known then
    local earlier, digest = split(known)
    if digest ~= once.digest then return {'conflict', position, earlier} end
    given[position], unwanted[run], missing = earlier, true, missing - 1
  end
end
if missing == 0 then return {'ok', now, given} end
local refusal = refusal_of(submission)
if refusal then return refusal end

accept(submission, 3, unwanted)
for position, once in ipairs(idempotency) do
  local run = ARGV[4 * position - 1]
  if not unwanted[run] then
    redis.call('SET', once.key, run .. ':' .. once.digest)
    redis.call('HSET', keys.run(run), 'once', once.key)
  end
end
return {'ok', now, given}
