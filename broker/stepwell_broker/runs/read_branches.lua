-- Read, at one instant, how a workflow's branches stand and its history from some entry on.
-- ARGV[2..] run id, the index to start at, how many of the branches that are not ending to name
-- Returns   {moves, how many are open, busy and parked, those names, the history's length,
--           its first slice}
-- @include redis/slices
local run = ARGV[2]
local branches, history = keys.branches(run), keys.transcript(run)
local function count(activity) return redis.call('ZCOUNT', branches, activity, activity) end
return {
  tonumber(redis.call('HGET', keys.run(run), 'moves')) or 0,
  redis.call('ZCARD', branches), count(0), count(2),
  ARGV[4] == '0' and {} or redis.call('ZRANGEBYSCORE', branches, 0, 2, 'LIMIT', 0, ARGV[4]),
  redis.call('LLEN', history),
  (read_slice(history, tonumber(ARGV[3]))),
}
