-- Say which of the dispatcher's jobs have work. An idle round runs nothing else.
-- ARGV[2..] lease in ms, resend grace in ms
-- Returns   {now, the jobs' names}
-- @include dispatcher/due
local lease, grace, jobs = tonumber(ARGV[2]), tonumber(ARGV[3]), {}

local function has_due(index)
  return redis.call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, 1)[1] ~= nil
end

local function heartbeat_is_due()
  return now - (tonumber(redis.call('HGET', keys.dispatcher, 'swept')) or 0) > lease / 10
end

local function a_lane_needs_checking()
  if redis.call('ZCARD', keys.lanes) > LANES_AT_ONCE then return true end
  for _, lane in ipairs(redis.call('ZRANGE', keys.lanes, 0, -1)) do
    if string.find(lane, ':') then return true end
    if redis.call('EXISTS', keys.lane(lane)) == 1 then
      local _, marked = split(redis.call('HGET', keys.resend_marks, lane) or '0:0')
      if now - marked >= grace then return true end
    end
  end
end

local function list(job, is_due) if is_due then jobs[#jobs + 1] = job end end

list('reclaim_leases', heartbeat_is_due() or has_due(keys.leases))
list('resend_lost', a_lane_needs_checking())
list('enqueue_delayed', has_due(keys.delayed))
list('wake_waiters', has_due(keys.waitlists))
list('fire_timers', has_due(keys.timers))
list('fire_schedules', has_due(keys.due_schedules))
list('purge_runs', has_due(keys.retained))
list('forget_sessions', has_due(keys.idle_sessions))
list('release_files', has_due(keys.file_owners))
list('delete_blobs', has_due(keys.unowned_blobs))
list('finish_erasures', has_due(keys.erasures))
return {now, jobs}
