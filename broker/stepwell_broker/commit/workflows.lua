-- What a commit checks and writes for a workflow. workflows.py explains each.
-- @include queue/steps
local BUSY, PARKED = 0, 2

function writes.wake_flow(run)
  local key = keys.run(run)
  redis.call('HINCRBY', key, 'moves', 1)
  local step = redis.call('HGET', key, 'asleep')
  if step then
    redis.call('HDEL', key, 'asleep')
    enqueue_stored(run .. ':' .. step)
  end
end

function writes.sleep_step(run, step, record, moves)
  local key = keys.run(run)
  if (tonumber(redis.call('HGET', key, 'moves')) or 0) == moves then
    redis.call('HSET', key, 'step:' .. step, record, 'asleep', step)
  else
    redis.call('HSET', key, 'step:' .. step, record)
    enqueue(run .. ':' .. step, record)
  end
end

function writes.open_branch(run, step, state, activity)
  redis.call('HSET', keys.run(run), 'state:' .. step, state, 'rev:' .. step, 0)
  if activity ~= '' then redis.call('ZADD', keys.branches(run), activity, step) end
end

-- All that a workflow's status and clock depend on.
local function standing(branches)
  local function any(activity)
    return #redis.call('ZRANGEBYSCORE', branches, activity, activity, 'LIMIT', 0, 1)
  end
  return any(BUSY) + 2 * any(PARKED)
end

function writes.move_branch(run, step, activity)
  local branches = keys.branches(run)
  if activity == '' then
    redis.call('ZREM', branches, step)
    return writes.wake_flow(run)
  end
  local before = standing(branches)
  redis.call('ZADD', branches, activity, step)
  if standing(branches) ~= before then writes.wake_flow(run) end
end

function checks.lacks_field(_, runs, field)
  for _, run in ipairs(runs) do
    if redis.call('HEXISTS', keys.run(run), field) == 1 then return {'overtaken'} end
  end
end

function writes.add_to_runs(_, runs, field, amount)
  for _, run in ipairs(runs) do redis.call('HINCRBY', keys.run(run), field, amount) end
end
