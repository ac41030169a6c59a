-- Accept the run that resumes another, unless one has been. Safe to repeat.
-- ARGV[2..] the run that ended, its session's key if it must be the last turn or '', JSON of the
--           submission, and the new run's id, state, input and first step's record
-- Returns   {'ok', now} | {'exists', run} | {'gone'} | {'not last'}
--           | a refusal, as from submit.lua
-- @include history/owed
-- @include submit/accept
local ended, session, submission = keys.run(ARGV[2]), ARGV[3], cjson.decode(ARGV[4])
local rev, successor = unpack(redis.call('HMGET', ended, 'rev', 'resumed_as'))
if not rev then return {'gone'} end
if successor then return {'exists', successor} end
if session ~= '' and redis.call('GET', keys.last_turn(session)) ~= ARGV[2] then
  return {'not last'}
end
local refusal = refusal_of(submission)
if refusal then return refusal end

accept(submission, 5)
if submission.batch then
  -- The new run takes its place, and its cost.
  redis.call('ZREM', submission.batch.runs, ARGV[2])
  local cost = leave_batch(ARGV[2])
  if cost then add_batch_cost(ARGV[5], cost) end
end
raise_format(ended)
redis.call('HSET', ended, 'resumed_as', ARGV[5])
owe_again(ARGV[2], ARGV[2])
return {'ok', now}
