-- Delete the trees of runs that are past their retention, a batch of runs at a time.
-- Parents go before their children, so a run that can still be read has its whole tree.
-- ARGV[2]   in how many ms to look again at a tree that can't go yet
-- Returns   1 if there may be more
-- @include batches/totals
-- @include dispatcher/batches
-- @include files/owners
-- @include runs/records
-- @include tenants/totals
local left = BATCH

local function may_go(run)
  local format, retired = unpack(redis.call('HMGET', keys.run(run), 'v', 'retired'))
  return not format or (retired and not is_newer(format))
end

-- It returns 'all', 'some' if the batch ran out first, or 'kept'. The root notes how far it got.
local function check_tree(root)
  if not may_go(root) then return 'kept' end
  -- The run that resumes it may yet go on with any of its children.
  local successor = redis.call('HGET', keys.run(root), 'resumed_as')
  if successor and redis.call('EXISTS', keys.run(successor)) == 1 then return 'kept' end
  local checked = tonumber(redis.call('HGET', keys.run(root), 'checked')) or 0
  local runs = redis.call('LRANGE', keys.tree(root), checked, checked + left - 1)
  left = left - #runs
  for _, run in ipairs(runs) do
    if not may_go(run) then return 'kept' end
  end
  if checked + #runs >= redis.call('LLEN', keys.tree(root)) then return 'all' end
  redis.call('HSET', keys.run(root), 'checked', checked + #runs)
  return 'some'
end

local function delete_run(run)
  local key = keys.run(run)
  local agent, status, once, labels, session, batch, tenant = unpack(
    redis.call('HMGET', key, 'agent', 'status', 'once', 'labels', 'session', 'batch', 'tenant'))
  if session and redis.call('GET', keys.last_turn(session)) == run then
    redis.call('DEL', keys.last_turn(session))
  end
  if agent then unindex_run(run, agent, status) end
  if labels then unlabel_run(run, labels) end
  if batch then leave_batch(run) end
  if tenant then leave_tenant(run, tenant) end
  if once then redis.call('DEL', once) end
  redis.call('UNLINK', key, keys.transcript(run), keys.events(run), keys.watchers(run))
end

local function purge(root)
  -- A tree whose root is gone has been checked.
  if redis.call('EXISTS', keys.run(root)) == 1 then
    local verdict = check_tree(root)
    if verdict == 'kept' then redis.call('ZADD', keys.retained, now + ARGV[2], root) end
    if verdict ~= 'all' then return end
    delete_run(root)
    release_files(root, now)
  end
  for _, run in ipairs(left > 0 and redis.call('LPOP', keys.tree(root), left) or {}) do
    delete_run(run)
    left = left - 1
  end
  if redis.call('EXISTS', keys.tree(root)) == 0 then redis.call('ZREM', keys.retained, root) end
end

local due, more = due_by(keys.retained, now)
for _, root in ipairs(due) do
  purge(root)
  left = left - 1
  if left <= 0 then return 1 end
end
return more
