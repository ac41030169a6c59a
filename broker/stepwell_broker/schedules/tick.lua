-- Start a tick's run and move the schedule on, both or neither. Safe to repeat.
-- ARGV[2..] key, the revision and tick that were read, the new revision, the next tick, the key of
--           a list of live runs or '', how many in it make this tick a skipped one, JSON of the
--           submission, and the run's id, state, input and first step's record
-- Returns   {'ok', now} | {'stale'} | a refusal, as from submit.lua, with the tick still due
-- @include submit/accept
local RUNS_SHOWN = 10
local key, next_tick, live, submission = ARGV[2], ARGV[5], ARGV[6], cjson.decode(ARGV[8])
local rev, tick = unpack(redis.call('HMGET', key, 'rev', 'next'))
-- A `set` that is sent twice brings back its revision, but not a tick that has been fired.
if not rev or rev .. ' ' .. tick ~= ARGV[3] then return {'stale'} end

if live ~= '' and redis.call('LLEN', live) >= tonumber(ARGV[7]) then
  redis.call('HINCRBY', key, 'skipped', 1)
else
  local refusal = refusal_of(submission)
  if refusal then return refusal end
  accept(submission, 9)
  if redis.call('LPUSH', keys.schedule_runs(key), tick .. ' ' .. ARGV[9]) > RUNS_SHOWN then
    redis.call('RPOP', keys.schedule_runs(key))
  end
end
redis.call('HSET', key, 'v', FORMAT, 'rev', ARGV[4], 'next', next_tick)
redis.call('ZADD', keys.due_schedules, next_tick, key)
return {'ok', now}
