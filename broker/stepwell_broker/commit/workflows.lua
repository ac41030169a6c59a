-- What a commit checks and writes for a workflow. workflows.py explains each.
-- @include commit/next_claim
local BUSY, PARKED = 0, 2

function writes.wake_flow(run)
  local key = keys.run(run)
  local moves, step = read_fields(key, {'moves', 'asleep'})
  write_field(key, 'moves', whole((moves or 0) + 1))
  if not step then return end
  write_field(key, 'asleep', false)
  local record = record_of(run .. ':' .. step)
  if record then enqueue_or_claim(run .. ':' .. step, record) end
end

function writes.sleep_step(run, step, record, moves)
  local key = keys.run(run)
  write_field(key, 'step:' .. step, record)
  if (tonumber((read_fields(key, {'moves'}))) or 0) == moves then
    write_field(key, 'asleep', step)
  else
    enqueue(run .. ':' .. step, record)
  end
end

function writes.open_branch(run, step, state, activity)
  write_field(keys.run(run), 'state:' .. step, state)
  write_field(keys.run(run), 'rev:' .. step, '0')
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
    if read_fields(keys.run(run), {field}) then return {'overtaken'} end
  end
end

function writes.add_to_runs(_, runs, field, amount)
  for _, run in ipairs(runs) do redis.call('HINCRBY', keys.run(run), field, amount) end
end
